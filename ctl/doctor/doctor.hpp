#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "edf/site.hpp"

// The checks of `brolga doctor` (docs/reference/command.md). None of them changes the node.
namespace brolga::ctl::doctor {

enum class Status { ok, skipped, warning, error };

struct Finding {
    std::string node;
    std::string check;
    Status status = Status::ok;
    std::string message;
    std::string fix;
};

using Findings = std::vector<Finding>;

// doctor_check.cpp

/// One check's findings, as it makes them.
class Check {
public:
    /// Runs `body`; what it throws becomes an error finding. Returns whether there was no error.
    static bool run(Findings& findings, const std::string& name,
                    const std::function<void(Check&)>& body);

    /// Carries on after what `part` throws.
    void attempt(const std::function<void()>& part);
    void warn(const std::string& message, const std::string& fix);
    void skip(const std::string& why);
    /// Says what was found to be right, unless the check has had an error.
    void pass(const std::string& message);

private:
    Check(Findings& findings, std::string name) : findings_(findings), name_(std::move(name)) {}
    void add(Status status, const std::string& message, const std::string& fix = {});

    Findings& findings_;
    std::string name_;
    bool failed_ = false;
};

/// Runs a program that answers at once, with our variables.
Output ask(const std::vector<std::string>& argv);
/// What a failed program said, as an error. Its own hint, if it gave one, comes before `fix`.
Error complaint(const std::string& context, const Output& output, const std::string& fix);
/// The path of a program on the user's or the system's PATH; empty if there is none.
std::string find_tool(const std::string& name);

// doctor_report.cpp

/// As JSON, which `parse_report` reads from another doctor's output.
void print_report(const Findings& findings);
Findings parse_report(const Output& output);
void print_finding(const Finding& finding);
/// Only what needs attention, and what many nodes share only once.
void print_partition(const Findings& findings);

// doctor_host.cpp

void check_kernel(Check& check);
void check_user_namespaces(Check& check);
void check_installation(Check& check);
void check_fuse(Check& check, const edf::Site& site);
void check_writable_layer(Check& check, const edf::Site& site);
void check_podman(Check& check, const edf::Site& site);

/// An environment in which to start real containers.
class Probe {
public:
    /// An empty `image` is one made on the spot, so that no registry is needed.
    explicit Probe(std::string image);

    /// Through `brolga run`. Throws unless a program ran inside.
    void start(const std::string& site_directory, const std::string& device = {}) const;
    /// The same through srun, in the current job and on this node.
    void start_step() const;

private:
    std::string write_edf(const std::string& device) const;

    TemporaryDirectory directory_;
    std::string image_;
};

// doctor_site.cpp

void check_stores(Check& check, const edf::Site& site);
void check_broadcast(Check& check, const edf::Site& site);
void check_hooks(Check& check, const edf::Site& site);
/// With a `probe`, each kind of device is also given to a container.
void check_cdi(Check& check, const edf::Site& site, const Probe* probe);

// doctor_slurm.cpp

/// Checks plugstack.conf and the plugin. Gives the site directory that jobs use, or "" without one.
std::string check_slurm(Findings& findings);
/// What the site calls --environment.
std::string environment_option();
/// Runs `command` on every node of a partition, and gathers what `parse` makes of each one's
/// output.
Findings check_partition(const std::string& partition, const std::vector<std::string>& command,
                         const std::function<Findings(const Output&)>& parse);

}  // namespace brolga::ctl::doctor
