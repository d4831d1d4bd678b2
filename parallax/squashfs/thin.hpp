#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"

// A thin file is a SquashFS with whole tables, most of whose data blocks lie in other files: its
// bases.
namespace brolga::parallax {

/// In place of "hsqs", so that no other reader takes the file for a whole image.
inline constexpr std::string_view thin_magic = "thin";
inline constexpr size_t max_bases = 2;

/// An address has the number of its file in its top byte: 0 for the thin file itself, and then its
/// bases, from the lowest.
inline constexpr int file_number_shift = 56;
constexpr size_t file_number(uint64_t address) {
    return address >> file_number_shift;
}

bool is_thin_file(const std::string& path);

struct BaseLink {
    std::string path;
    /// How the thin file refers to it: that path, or one from the thin file's directory.
    std::string reference;
};

/// The list of bases that follows a thin file's tables.
std::string thin_trailer(const std::vector<BaseLink>& bases);

/// The bases of an open thin file, for any number of threads. Damage is `BadInput`.
class BaseFiles {
public:
    /// Those of a file that is not thin.
    BaseFiles() = default;
    BaseFiles(int thin_fd, const std::string& name, uint64_t trailer_start);

    /// Makes any other file readable as one more, and gives the address of its first byte.
    uint64_t add(Fd fd, std::string name) {
        files_.push_back({std::move(name), std::move(fd)});
        return uint64_t{files_.size()} << file_number_shift;
    }

    size_t size() const { return files_.size(); }
    void read(uint64_t address, std::span<char> out) const;
    /// Asks the filesystem for these bytes now, without waiting for them.
    void expect(uint64_t address, uint64_t size) const;

private:
    struct File {
        std::string name;
        Fd fd;
    };
    std::vector<File> files_;
};

}  // namespace brolga::parallax
