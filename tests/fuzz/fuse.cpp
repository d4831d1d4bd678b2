// The tables and blocks of a SquashFS, as the FUSE server reads them.
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "parallax/fuse/contents.hpp"
#include "parallax/fuse/directory.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace brolga::fuzz {

namespace {

using namespace parallax::fuse;

/// A damaged image may contain itself.
constexpr size_t max_files = 64;

void read_pieces(Contents& contents, uint64_t reference, uint64_t size) {
    std::vector<char> room(5000);
    for (const uint64_t offset : {uint64_t{0}, uint64_t{5000}, size / 2, size - 1, size}) {
        Contents::Reading reading = contents.read(reference, offset, room);
        std::string data;
        for (const std::string_view part : reading.parts) {
            data += part;
        }
        require(data.size() == std::min<uint64_t>(room.size(), size - std::min(size, offset)),
                "a read is whole, or fails");
        contents.read_ahead(std::move(reading));
    }
}

/// Gives the references of a directory's entries.
std::vector<uint64_t> visit(const Volume& volume, Contents& contents, uint64_t reference) {
    const Inode inode(volume, reference);
    read_xattrs(volume, inode);
    std::vector<uint64_t> below;
    if (S_ISREG(inode.mode)) {
        read_pieces(contents, reference, inode.size);
    } else if (S_ISDIR(inode.mode)) {
        const Directory listing(volume, inode);
        for (const Directory::Entry& entry : listing.entries()) {
            require(listing.find(listing.name(entry)) != nullptr, "a listed name is found");
            below.push_back(entry.reference);
        }
    }
    return below;
}

}  // namespace

void try_input(std::string_view input) {
    const Fd file = make_memory_file(input);
    unless_refused([&] {
        const Volume volume(fmt::format("/proc/self/fd/{}", file.get()), 0);
        Contents contents(volume, 1 << 20, 1);
        std::vector<uint64_t> found{volume.super().root_inode_ref};
        for (size_t at = 0; at < std::min(found.size(), max_files); ++at) {
            if (const auto below =
                    unless_refused([&] { return visit(volume, contents, found[at]); })) {
                found.insert(found.end(), below->begin(), below->end());
            }
        }
        return found;
    });
}

}  // namespace brolga::fuzz
