#include "parallax/source/archive.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/layers/layer.hpp"
#include "parallax/layers/tar.hpp"

namespace brolga::parallax {

namespace {

constexpr uint64_t block = 512;
constexpr size_t max_members = 100'000;

std::string normalised(const std::string& name) {
    return std::filesystem::path("/" + name).lexically_normal().relative_path();
}

}  // namespace

std::string Extent::read(size_t limit) const {
    if (size > limit) {
        throw Error(fmt::format("a document in {} is larger than the limit of {} bytes",
                                quote(path), limit));
    }
    const auto stream = open_file_stream(path, offset, size);
    std::string data(size, '\0');
    for (size_t done = 0; done < size;) {
        const size_t count = stream->read(data.data() + done, size - done);
        if (count == 0) {
            throw Error(quote(path) + " is cut short");
        }
        done += count;
    }
    return data;
}

std::string Extent::digest() const {
    const auto stream = open_file_stream(path, offset, size);
    Sha256 hash;
    std::string buffer(1 << 20, '\0');
    while (const size_t count = stream->read(buffer.data(), buffer.size())) {
        throw_if_interrupted();
        hash.update({buffer.data(), count});
    }
    return hash.finish();
}

FileSet::FileSet(std::string path) : path_(std::move(path)) {
    struct stat status {};
    if (stat(path_.c_str(), &status) != 0) {
        throw SystemError("cannot open " + quote(path_));
    }
    is_archive_ = S_ISREG(status.st_mode);
    if (is_archive_) {
        index_archive(status.st_size);
    } else if (!S_ISDIR(status.st_mode)) {
        throw Error(quote(path_) + " is neither a file nor a directory",
                    "an archive cannot be read from a pipe; save it to a file first");
    }
}

void FileSet::index_archive(uint64_t archive_size) {
    const std::string start = Extent{path_, 0, std::min<uint64_t>(archive_size, 4)}.read(4);
    if (start.starts_with("\x1f\x8b") || start == "\x28\xb5\x2f\xfd" || start == "\xfd\x37zX") {
        throw Error(quote(path_) + " is compressed as a whole, so it cannot be read in place",
                    "decompress it first, with gunzip, unzstd or unxz");
    }
    const Fd file = open_file(path_, O_RDONLY);
    std::array<char, block> buffer;
    uint64_t position = 0;
    // One block at a time, so that `position` is where a member's data starts.
    const ChunkSource next_block = [&] {
        const size_t count = read_up_to(file.get(), position, buffer.data(), block, quote(path_));
        position += count;
        return std::string_view(buffer.data(), count);
    };
    try {
        for (size_t seen = 0;; ++seen) {
            // A new reader for each member, as one would read through the data to reach the next.
            TarReader reader(next_block);
            Header header;
            if (!reader.next(header)) {
                return;
            }
            if (seen == max_members) {
                throw BadInput(
                    fmt::format("it has more than the limit of {} members", max_members));
            }
            const Extent data{path_, position, reader.stored_size()};
            if (data.offset + data.size > archive_size) {
                throw BadInput("it is cut short");
            }
            position += (data.size + block - 1) / block * block;
            const std::string name = normalised(header.path);
            // A file with holes cannot be read in place.
            if (header.kind == Kind::file && header.size == data.size) {
                members_[name] = data;
            } else if (header.kind == Kind::hard_link || header.kind == Kind::symlink) {
                const std::string from = header.kind == Kind::symlink ? name + "/../" : "";
                links_[name] = normalised(from + header.link);
            }
        }
    } catch (const BadInput& fault) {
        throw Error(fmt::format("cannot read {}: {}", quote(path_), fault.what()),
                    "save or copy it again");
    }
}

std::optional<Extent> FileSet::find(const std::string& name) const {
    std::string wanted = normalised(name);
    if (!is_archive_) {
        const std::string file = path_ + "/" + wanted;
        struct stat status {};
        if (stat(file.c_str(), &status) != 0 && errno != ENOENT) {
            throw SystemError("cannot open " + quote(file));
        }
        return S_ISREG(status.st_mode)
                   ? std::optional(Extent{file, 0, static_cast<uint64_t>(status.st_size)})
                   : std::nullopt;
    }
    // `docker save` links a repeated layer to its first copy.
    for (int hops = 0; hops < 8 && links_.contains(wanted); ++hops) {
        wanted = links_.at(wanted);
    }
    const auto found = members_.find(wanted);
    return found == members_.end() ? std::nullopt : std::optional(found->second);
}

Extent FileSet::at(const std::string& name) const {
    const auto found = find(name);
    if (!found) {
        throw Error(fmt::format("{} has no file {}", quote(path_), quote(name)),
                    "it is incomplete, or not an image of this kind; save it again");
    }
    return *found;
}

}  // namespace brolga::parallax
