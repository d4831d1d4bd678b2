#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/yaml.hpp"
#include "edf/faults.hpp"

namespace brolga::pod {

/// What becomes of some of an object's fields.
struct Rule {
    /// `accept` is for those that are read, and those that ask for nothing here.
    enum Treatment { accept, warn, refuse };

    Treatment treatment;
    /// Separated by spaces. "NAME=VALUE" accepts the field when it has that value.
    std::string_view names;
    /// Why they cannot be honoured, and what to do.
    std::string_view reason = {};
};

inline constexpr std::string_view no_secrets =
    "Slurm keeps a job's request in the clear: put the secret in a file, and use a hostPath";

/// A manifest that is being read, and all that has been found wrong with it.
class Source {
public:
    Source(std::string name, const edf::Context& submitter)
        : file(std::move(name)), context(submitter) {}

    /// Reads the file. A fault leaves no documents.
    std::vector<Yaml> read();

    edf::Origin origin(int line) const;
    /// Runs `step`, and records the Error that it throws: at `place`, unless it knows its line.
    void attempt(const Yaml& place, const std::function<void()>& step);
    /// The same for each of `entries`.
    void each(const std::vector<Yaml>& entries, const std::function<void(const Yaml&)>& step);
    void ignore(const Yaml& field, std::string_view reason);
    /// Names each field of `object` that is unknown or cannot be honoured.
    void check_fields(const Yaml& object, std::initializer_list<Rule> rules);

    const std::string file;
    const edf::Context& context;
    edf::Faults faults;
    std::vector<Error> warnings;

private:
    std::vector<std::string> lines_;
};

/// Whether this can name a container or a volume. Such names become part of paths.
bool is_name(std::string_view name);
std::string name_in(const Yaml& object);
/// The text of an entry that may be absent, and must otherwise be one of `choices`.
std::string choice_in(const Yaml& object, std::string_view name,
                      const std::vector<std::string>& choices);
/// Whether a path stays within the directory that it starts from.
bool stays_within(std::string_view path);

}  // namespace brolga::pod
