#include "runtime/common/setup_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"
#include "edf/faults.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::runtime {

namespace fs = std::filesystem;

namespace {

constexpr size_t file_limit = 100'000;

class SetupDigest {
public:
    explicit SetupDigest(int copy_to) : copy_to_(copy_to) {}

    void add_word(std::string_view word) {
        digest_.update(fmt::format("{}:{}", word.size(), word));
    }

    void add_file(const fs::path& source, const fs::path& name, bool follow) {
        if (++files_ > file_limit) {
            throw Error(fmt::format("[setup] has more files than the limit of {}", file_limit),
                        "name only those that its commands need");
        }
        struct stat status {};
        if (fstatat(AT_FDCWD, source.c_str(), &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
            throw SystemError("cannot read " + quote(source.string()));
        }
        add_word(name.string());
        if (S_ISDIR(status.st_mode)) {
            add_directory(source, name);
        } else if (S_ISLNK(status.st_mode)) {
            add_link(fs::read_symlink(source), name);
        } else if (S_ISREG(status.st_mode)) {
            add_contents(source, name, (status.st_mode & S_IXUSR) != 0 ? 0755 : 0644);
        } else {
            throw Error(quote(source.string()) + " is no file, directory or link");
        }
    }

    std::string finish() { return digest_.finish(); }

private:
    Fd make_parent(const fs::path& name) const {
        return make_directories_in_root(copy_to_, "/" / name.parent_path());
    }

    void add_directory(const fs::path& source, const fs::path& name) {
        add_word("directory");
        if (copy_to_ >= 0) {
            make_directories_in_root(copy_to_, "/" / name);
        }
        for (const std::string& child : parallax::list_directory(source)) {
            add_file(source / child, (name / child).lexically_normal(), false);
        }
    }

    void add_link(const fs::path& target, const fs::path& name) {
        add_word("link " + target.string());
        if (copy_to_ >= 0 &&
            symlinkat(target.c_str(), make_parent(name).get(), name.filename().c_str()) != 0) {
            throw SystemError("cannot copy " + quote(name.string()));
        }
    }

    void add_contents(const fs::path& source, const fs::path& name, mode_t mode) {
        const Fd file = open_file(source, O_RDONLY | O_NONBLOCK);
        Fd copy;
        if (copy_to_ >= 0) {
            copy.reset(openat(make_parent(name).get(), name.filename().c_str(),
                              O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
            if (!copy || fchmod(copy.get(), mode) != 0) {
                throw SystemError("cannot copy " + quote(name.string()));
            }
        }
        parallax::Sha256 contents;
        while (const ssize_t count =
                   TEMP_FAILURE_RETRY(read(file.get(), buffer_.data(), buffer_.size()))) {
            if (count < 0) {
                throw SystemError("cannot read " + quote(source.string()));
            }
            const std::string_view piece(buffer_.data(), count);
            contents.update(piece);
            if (copy) {
                write_all(copy.get(), piece, "the copy of " + quote(name.string()));
            }
        }
        add_word(fmt::format("file {:o} {}", mode, contents.finish()));
    }

    int copy_to_;
    parallax::Sha256 digest_;
    size_t files_ = 0;
    std::string buffer_ = std::string(1 << 20, '\0');
};

}  // namespace

std::string digest_setup(const edf::Setup& setup, int copy_to) {
    SetupDigest digest(copy_to);
    digest.add_word(std::to_string(setup.commands.size()));
    for (const auto& command : setup.commands) {
        digest.add_word(command.value);
    }
    edf::Faults faults;
    for (const edf::Setup::File& file : setup.files) {
        faults.attempt(file.origin, [&] { digest.add_file(file.source, file.name, true); });
        faults.raise();
    }
    return digest.finish();
}

}  // namespace brolga::runtime
