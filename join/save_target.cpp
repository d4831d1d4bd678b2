#include "join/save_target.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "join/protocol.hpp"

namespace brolga::join {

bool saves_on_this_node(const Variables& variables) {
    return !value_or(variables, save_variable).empty() &&
           value_or(variables, "SLURM_NODEID", "0") == "0";
}

std::optional<struct stat> image_to_replace(const std::string& path) {
    const std::string refusal = "cannot save to " + quote(path);
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
        if (errno != ENOENT) {
            throw SystemError(refusal);
        }
        return std::nullopt;
    }
    const char* hint = "name another file, or remove this one first";
    if (!S_ISREG(status.st_mode)) {
        throw Error(refusal + ": it is not a regular file", "name a new file");
    }
    std::array<char, 4> magic{};
    const Fd file = open_file(path, O_RDONLY);
    if (read(file.get(), magic.data(), magic.size()) != 0 &&
        std::string_view(magic.data(), magic.size()) != "hsqs") {
        throw Error(refusal + ": it exists, and is not a SquashFS image", hint);
    }
    if (access(path.c_str(), W_OK) != 0) {
        throw SystemError(refusal, errno, hint);
    }
    return status;
}

std::string file_version(const std::optional<struct stat>& file) {
    return file
               ? fmt::format("{}-{}.{}", file->st_size, file->st_mtim.tv_sec, file->st_mtim.tv_nsec)
               : "none";
}

bool is_earlier_steps_image(const struct stat& file, const Variables& variables) {
    const std::string replaceable = value_or(variables, save_replaces_variable);
    return !replaceable.empty() && replaceable != file_version(file) &&
           !variables.contains(named_variable);
}

std::string path_beside(const std::string& path, const std::string& label) {
    std::filesystem::path beside(path);
    return beside.replace_extension("." + label + beside.extension().string());
}

std::string image_path(const std::string& path, const std::string& label) {
    return path.ends_with('/') ? path + label + ".sqsh" : path;
}

std::string changes_path(const std::string& path, const std::string& label,
                         const Variables& variables) {
    // A requeued job has the same id, and must not overwrite what its last run has kept.
    const std::string restarts = value_or(variables, "SLURM_RESTART_COUNT");
    return fmt::format("{}.{}{}{}", path, label, restarts.empty() ? "" : "-" + restarts,
                       changes_suffix);
}

std::string restore_hint(const std::string& changes) {
    return fmt::format("\"{}\" makes the image",
                       shell_words({"brolga", "restore", changes, "NEW.sqsh"}));
}

}  // namespace brolga::join
