#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "edf/layer.hpp"
#include "edf/limits.hpp"
#include "edf/template.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
    std::error_code unreadable;
    return fs::exists(path, unreadable);
}

bool is_path(const std::string& name) {
    return name.starts_with('/') || name.starts_with('.') ||
           fnmatch("*.toml", name.c_str(), FNM_CASEFOLD) == 0;
}

/// Other tools take an image where Brolga takes an EDF.
void refuse_image(const std::string& name) {
    if (name.ends_with(".sqsh") || name.ends_with(".squashfs") || name.ends_with(".sif") ||
        (!is_path(name) && name.find_first_of(":#") != std::string::npos)) {
        throw Error(brief(name) + " looks like an image, but an EDF is needed here",
                    "put the line image = " + quote(name) + " in a .toml file, and name that");
    }
}

class Loader {
public:
    Loader(const Context& context, const Site& site) : context_(context), site_(site) {}

    Environment load(const std::string& name, std::vector<Error>& errors) {
        // The shell has been over this name already, so a "$" that is left may be part of it.
        const bool literal = is_path(name) && is_there(from_here(name));
        include({literal ? escape(name) : name});
        Environment environment = build(merged_, context_, faults_);
        errors = faults_.sorted();
        return environment;
    }

private:
    fs::path from_here(const std::string& path) const {
        return fs::path(context_.directory) / path;
    }

    void include(const Setting<std::string>& name) {
        if (++files_ > limits::files) {
            faults_.add(name.origin,
                        fmt::format("there are more bases than the limit of {}", limits::files));
            faults_.raise();
        }
        faults_.attempt(name.origin, [&] {
            const std::string file = find(name);
            std::error_code unreadable;
            const fs::path identity = fs::weakly_canonical(from_here(file), unreadable);
            refuse_descent(file, identity);
            const Node document =
                parse_document(read_file(from_here(file), limits::file_bytes), file, faults_);
            const Layer layer = read_layer(document, edf_keys(), faults_);
            chain_.emplace_back(file, identity);
            for (const auto& base : layer.bases) {
                if (!base.value.empty()) {
                    include(base);
                }
            }
            chain_.pop_back();
            merge(merged_, layer);
        });
    }

    void refuse_descent(const std::string& file, const fs::path& identity) const {
        std::string cycle;
        for (const auto& [name, other] : chain_) {
            cycle += !cycle.empty() || (other == identity && !other.empty()) ? name + " -> " : "";
        }
        if (!cycle.empty()) {
            throw Error("the base environments form a cycle: " + cycle + file,
                        "remove one of these from base_environment");
        }
        if (chain_.size() > limits::base_levels) {
            throw Error(fmt::format("the bases are nested beyond the limit of {} levels",
                                    limits::base_levels));
        }
    }

    std::string find(const Setting<std::string>& typed) const {
        const auto name =
            settled(substitute(with_home(typed.value, context_), context_.variables, Scope::host));
        if (!name) {
            throw Error(fmt::format("the name {} needs a variable that only the job will have",
                                    brief(typed.value)),
                        "EDFs are read when the job is submitted");
        }
        if (is_path(*name)) {
            refuse_image(*name);
            std::error_code failure;
            if (fs::status(from_here(*name), failure).type() == fs::file_type::not_found) {
                throw Error(fmt::format("the EDF {} does not exist", brief(*name)),
                            path_hint(*name, typed.origin));
            }
            return *name;
        }
        const std::vector<std::string> directories = search_path(context_, site_);
        for (const std::string& directory : directories) {
            if (const fs::path file = fs::path(directory) / (*name + ".toml"); is_there(file)) {
                return file;
            }
        }
        refuse_image(*name);
        throw Error(fmt::format("there is no EDF named {} in {}", brief(*name),
                                directories.empty() ? "EDF_PATH" : joined(directories, ", ")),
                    name_hint(*name));
    }

    std::vector<std::string> names() const {
        std::vector<std::string> all;
        for (const NamedEdf& edf : list(context_, site_)) {
            all.push_back(edf.name);
        }
        return all;
    }

    std::string path_hint(const std::string& path, const Origin& origin) const {
        const fs::path beside = (from_here(origin.file).parent_path() / path).lexically_normal();
        if (!origin.is_default() && is_there(beside)) {
            return "a relative path starts from the current directory, not from the EDF's; did you "
                   "mean " +
                   quote(beside.string()) + "?";
        }
        if (const auto meant = closest(fs::path(path).stem().string(), names(), 0)) {
            return fmt::format("for the one on EDF_PATH, write {}, without \".toml\"",
                               quote(*meant));
        }
        return path.starts_with('/') ? "check the path"
                                     : "a relative path starts from " + quote(context_.directory);
    }

    std::string name_hint(const std::string& name) const {
        for (const std::string& file : {name + ".toml", name}) {
            if (!name.empty() && is_there(from_here(file))) {
                return "for the file in this directory, write " + quote("./" + file);
            }
        }
        return suggestion(name, names(), "\"brolga list\" shows the EDFs that have a name");
    }

    const Context& context_;
    const Site& site_;
    Faults faults_;
    Layer merged_;
    /// The files being read, outermost first: each as it was named, and its real path.
    std::vector<std::pair<std::string, fs::path>> chain_;
    size_t files_ = 0;
};

void at(const Origin& origin, const std::function<void()>& step) {
    Faults faults;
    faults.attempt(origin, step);
    faults.raise();
}

}  // namespace

Environment load(const std::string& name, const Context& context, const Site& site) {
    std::vector<Error> errors;
    Environment environment = load(name, context, site, errors);
    if (!errors.empty()) {
        throw ErrorList(std::move(errors));
    }
    return environment;
}

Environment load(const std::string& name, const Context& context, const Site& site,
                 std::vector<Error>& errors) {
    return Loader(context, site).load(name, errors);
}

std::vector<std::string> search_path(const Context& context, const Site& site) {
    const std::string home = value_or(context.variables, "HOME");
    std::vector<std::string> directories = split(value_or(context.variables, "EDF_PATH"), ':');
    if (directories.empty()) {
        directories.emplace_back("~/.edf");
    }
    directories.insert(directories.end(), site.edf_dirs.begin(), site.edf_dirs.end());
    std::vector<std::string> result;
    for (const std::string& directory : directories) {
        if (!directory.starts_with("~/")) {
            result.push_back(tidy_path((fs::path(context.directory) / directory).string()));
        } else if (!home.empty()) {
            result.push_back(tidy_path(home + directory.substr(1)));
        }
    }
    return result;
}

std::vector<NamedEdf> list(const Context& context, const Site& site) {
    std::map<std::string, std::string> paths;
    for (const std::string& directory : search_path(context, site)) {
        std::error_code unreadable;
        for (const auto& entry : fs::directory_iterator(directory, unreadable)) {
            const std::string name = entry.path().stem();
            if (entry.path().extension() == ".toml" && !is_path(name) &&
                entry.is_regular_file(unreadable)) {
                paths.emplace(name, entry.path());
            }
        }
    }
    std::vector<NamedEdf> found;
    found.reserve(paths.size());
    for (const auto& [name, path] : paths) {
        found.push_back({name, path});
    }
    return found;
}

void set_image(Environment& environment, const std::string& image, const Context& context,
               const Origin& origin) {
    at(origin, [&] {
        const std::string value = parse_image(escape(image), context);
        verify_image(value);
        environment.image = {value, origin};
    });
}

void set_workdir(Environment& environment, const std::string& path, const Origin& origin) {
    at(origin, [&] {
        const std::string value = parse_workdir(escape(path), current_context());
        verify_path(value, "workdir");
        environment.workdir = {value, origin};
    });
}

void add_mount(Environment& environment, const std::string& mount, const Context& context,
               const Origin& origin) {
    at(origin, [&] {
        if (auto parsed = parse_mount(escape(mount), context)) {
            parsed->origin = origin;
            append_mount(environment.mounts, std::move(*parsed));
        }
    });
}

void set_variable(Environment& environment, const std::string& name, const std::string& value,
                  const Origin& origin) {
    at(origin, [&] { verify_variable_name(name); });
    environment.env[name] = {escape(value), origin};
}

}  // namespace brolga::edf
