#include "ctl/doctor/doctor.hpp"

#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>

#include "base/layout.hpp"
#include "base/text.hpp"
#include "ctl/command.hpp"

namespace brolga::ctl::doctor {

using namespace std::chrono_literals;

namespace {

struct {
    std::string partition;
    std::string user;
    std::string image;
    bool step = false;
    bool json = false;
} options;

Findings examine_node() {
    Findings findings;
    Check::run(findings, "kernel", check_kernel);
    const bool can_mount = Check::run(findings, "user namespaces", check_user_namespaces);
    bool can_start = Check::run(findings, "installation", check_installation) && can_mount;
    const std::string jobs_directory = check_slurm(findings);

    // If the site's configuration is wrong, the other checks go by the defaults.
    edf::Site site;
    site.directory =
        jobs_directory.empty() ? edf::default_site_directory(current_variables()) : jobs_directory;
    can_start &= Check::run(findings, "configuration", [&](Check& check) {
        site = edf::load_site(site.directory);
        check.pass(site.directory);
    });
    can_start &= Check::run(findings, "FUSE", [&](Check& check) { check_fuse(check, site); });
    can_start &= Check::run(findings, "writable layer", [&](Check& check) {
        if (can_mount) {
            check_writable_layer(check, site);
        } else {
            check.skip("not tried, as it needs a user namespace");
        }
    });
    can_start &= Check::run(findings, "Podman", [&](Check& check) { check_podman(check, site); });
    Check::run(findings, "stores", [&](Check& check) { check_stores(check, site); });
    Check::run(findings, "broadcast", [&](Check& check) { check_broadcast(check, site); });
    Check::run(findings, "hooks", [&](Check& check) { check_hooks(check, site); });

    std::optional<Probe> probe;
    can_start &= Check::run(findings, "container", [&](Check& check) {
        if (!can_start) {
            check.skip("not tried, because of the errors above");
        } else if (options.image.empty() && !site.policy.allow_image_files) {
            check.warn("not tried, as the site allows no image files",
                       "name any image that it does allow: brolga doctor --image IMAGE");
        } else {
            probe.emplace(options.image).start(site.directory);
            check.pass(fmt::format("one started, and ran a program as user {}", getuid()));
        }
    });
    Check::run(findings, "CDI", [&](Check& check) {
        check_cdi(check, site, can_start && probe ? &*probe : nullptr);
    });
    return findings;
}

/// This command again, for another user or node.
std::vector<std::string> own_command() {
    std::vector<std::string> argv{installed_path("bin/brolga"), "doctor", "--json"};
    if (!options.image.empty()) {
        argv.push_back("--image=" + options.image);
    }
    return argv;
}

/// Root passes checks that users fail, so it has them made by a user.
Findings examine_as(const std::string& name) {
    const passwd* account = getpwnam(name.c_str());
    if (account == nullptr) {
        throw UsageError("there is no user " + quote(name), "give --user an ordinary account");
    }
    const uid_t uid = account->pw_uid;
    const gid_t gid = account->pw_gid;
    if (uid == 0) {
        return examine_node();
    }
    Command command{.argv = own_command(),
                    .env = {{"HOME", account->pw_dir}, {"USER", name}},
                    .directory = "/"};
    for (const char* kept : {"PATH", "SLURM_CONF", "BROLGA_CONFIG_DIR"}) {
        if (const char* value = getenv(kept)) {
            command.env[kept] = value;
        }
    }
    command.prepare = [&] {
        // A new session takes root's terminal out of the user's reach.
        if (setsid() < 0 || initgroups(name.c_str(), gid) != 0 || setgid(gid) != 0 ||
            setuid(uid) != 0) {
            throw SystemError("cannot become " + quote(name));
        }
    };
    return parse_report(run(command, Deadline::after(10min)));
}

bool has_error(const Findings& findings) {
    return std::any_of(findings.begin(), findings.end(),
                       [](const Finding& finding) { return finding.status == Status::error; });
}

Findings examine() {
    if (!options.user.empty() && geteuid() != 0) {
        throw UsageError("only root can use --user");
    }
    if (!options.partition.empty()) {
        std::vector<std::string> command = own_command();
        command.emplace_back("--step");
        if (geteuid() == 0) {
            command.push_back("--user=" + options.user);
        }
        return check_partition(options.partition, command, parse_report);
    }
    if (options.step && getenv("SLURM_JOB_ID") == nullptr) {
        throw UsageError("--step needs a job", "run: srun brolga doctor --step");
    }
    Findings findings = geteuid() == 0 ? examine_as(options.user) : examine_node();
    if (options.step) {
        const bool started = std::any_of(findings.begin(), findings.end(), [](const auto& each) {
            return each.check == "container" && each.status == Status::ok;
        });
        const bool can_try = started && !has_error(findings);
        Check::run(findings, "step", [&](Check& check) {
            if (!can_try) {
                return check.skip("not tried, because of the findings above");
            }
            Probe(options.image).start_step();
            check.pass("srun ran a program in a container");
        });
    }
    return findings;
}

int diagnose() {
    if (options.user.empty() && geteuid() == 0) {
        options.user = value_or(current_variables(), "SUDO_USER", "nobody");
    }
    const Findings findings = examine();
    if (options.json) {
        print_report(findings);
    } else if (options.partition.empty()) {
        std::for_each(findings.begin(), findings.end(), print_finding);
    } else {
        print_partition(findings);
    }
    return has_error(findings) ? 1 : 0;
}

const Registration registration({
    .name = "doctor",
    .group = "Operations",
    .summary = "Check that a node, or a whole partition, can run containers",
    .examples = {"brolga doctor", "sudo brolga doctor --user alice",
                 "brolga doctor --partition gpu --json"},
    .arguments = {{"-p,--partition", &options.partition, "Check each of its nodes, in a short job",
                   "NAME"},
                  {"--step", &options.step, "Within a job: also start a container through srun"},
                  {"--image", &options.image, "Start this image, not one made on the spot",
                   "IMAGE"},
                  {"--user", &options.user,
                   "For root: whom to check as (default: who ran sudo, or nobody)", "NAME"},
                  {"--json", &options.json, "Print a JSON array"}},
    .run = diagnose,
});

}  // namespace
}  // namespace brolga::ctl::doctor
