#pragma once

#include <catch2/catch.hpp>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/fd.hpp"
#include "edf/edf.hpp"
#include "edf/values.hpp"

namespace brolga::edf {

/// What `step` throws, as a user would read it; empty if it succeeds.
inline std::string failure(const std::function<void()>& step) {
    try {
        step();
    } catch (const Error& error) {
        return describe(error);
    }
    return {};
}

inline std::string text_of(const std::vector<Error>& errors) {
    return describe(ErrorList(errors));
}

inline std::vector<std::string> mounts_of(const Environment& environment) {
    std::vector<std::string> mounts;
    mounts.reserve(environment.mounts.size());
    for (const Mount& mount : environment.mounts) {
        mounts.push_back(to_string(mount));
    }
    return mounts;
}

inline Variables values_of(const Table& table) {
    Variables values;
    for (const auto& [name, setting] : table) {
        values[name] = setting.value;
    }
    return values;
}

/// A user in a directory of their own, at a site with no configuration.
struct Fixture {
    TemporaryDirectory directory;
    std::string here = std::filesystem::canonical(directory.path());
    Context context{{{"HOME", "/users/ann"}, {"SCRATCH", "/scratch/ann"}, {"PATH", "/host/bin"}},
                    here};
    Site site{.edf_dirs = {}};

    void write(const std::string& name, const std::string& text) const {
        const std::filesystem::path path = here + "/" + name;
        std::filesystem::create_directories(path.parent_path());
        write_file(path, text);
    }

    Environment read(const std::string& text) const {
        write("e.toml", text);
        return load("e.toml", context, site);
    }

    Environment shown(const std::string& text) const { return preview(read(text)); }

    std::string refusal(const std::string& text) const {
        return failure([&] { read(text); });
    }

    void configure(const std::string& text) {
        write("site/brolga.toml", text);
        site = load_site(here + "/site");
    }

    /// The whole way from a file to a node.
    Environment launched(const std::string& text, const Variables& job = {},
                         const Variables& image = {}) const {
        const Environment sent = apply_site(deserialise(serialise(read(text))), site, context);
        resolve_image(sent, site, job);
        return resolve(sent, job, image);
    }
};

}  // namespace brolga::edf
