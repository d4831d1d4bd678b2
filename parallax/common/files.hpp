#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"

// The few file operations from which a store is built.
namespace brolga::parallax {

/// While it lives, new files get exactly the mode asked for. Changing the mode afterwards would
/// leave a moment in which a kill makes a file that the rest of a group cannot use.
class ExactModes {
public:
    ExactModes() : saved_(umask(0)) {}
    ExactModes(const ExactModes&) = delete;
    ExactModes& operator=(const ExactModes&) = delete;
    ~ExactModes() { umask(saved_); }

private:
    mode_t saved_;
};

/// Sorted names; none if the directory is absent.
std::vector<std::string> list_directory(const std::string& path);
/// Does not follow a link. Nothing if it is absent.
std::optional<struct stat> status_of(const std::string& path);
/// An empty Fd, with errno set, if the file exists or cannot be made.
Fd create_exclusively(const std::string& path, mode_t mode);
/// Creates the file, or sets its time to the filesystem's present. False if neither can be done.
bool touch(const std::string& path, mode_t mode);
/// Throws unless the file is gone afterwards.
void remove_file(const std::string& path);
/// A file that is already unlinked, so that not even SIGKILL leaves it behind.
Fd make_nameless_file(const std::string& directory);
/// "crc64:" and 16 hexadecimal digits, of the whole file.
std::string checksum_of(int fd, const std::string& name);

/// The user's id as the filesystem sees it, also from inside a user namespace.
uid_t outer_uid();
/// The name that goes with an id, or the number.
std::string user_name(uid_t uid);
/// The same text on two processes means that they see the same process ids.
std::string process_space();
bool process_has_exited(pid_t pid);

}  // namespace brolga::parallax
