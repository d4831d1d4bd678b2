#include "parallax/fuse/cached_bytecode.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/file_io.hpp"

namespace brolga::parallax::fuse {

AttachedBytecode attach_bytecode(Volume& volume, BytecodeFile file) {
    if (!file.fd || file.image_key != volume.key()) {
        return {};
    }
    AttachedBytecode attached{std::move(file.index)};
    attached.address = volume.attach(std::move(file.fd), "with cached bytecode",
                                     {.fingerprint = checksum(identity_of(attached)),
                                      .size = file.frames_end,
                                      .is_all_needed = true});
    return attached;
}

std::string identity_of(const AttachedBytecode& bytecode) {
    uint32_t sum = 0;
    for (const auto& [place, record] : bytecode.index) {
        sum = checksum({reinterpret_cast<const char*>(&record), sizeof record},
                       checksum(place.name, sum ^ place.directory));
    }
    return fmt::format("{}-{:08x}", bytecode.index.size(), sum);
}

CachedBytecode::CachedBytecode(const Volume& volume, AttachedBytecode attached)
    : volume_(volume),
      address_(attached.address),
      files_(attached.index.begin(), attached.index.end()),
      given_(files_.size()) {}

size_t CachedBytecode::first_in(uint32_t directory, bool needs_folder) const {
    const PycPlace start{directory, needs_folder};
    const auto found = std::partition_point(files_.begin(), files_.end(),
                                            [&](const auto& file) { return file.first < start; });
    return found != files_.end() && found->first.directory == directory &&
                   found->first.needs_folder == needs_folder
               ? found - files_.begin()
               : files_.size();
}

Inode CachedBytecode::inode(uint64_t reference) const {
    if (!owns(reference)) {
        Inode own(volume_, reference);
        own.links += S_ISDIR(own.mode) && first_in(own.number, true) < files_.size() ? 1 : 0;
        return own;
    }
    const uint64_t position = reference - first_reference;
    const auto& [place, record] = files_.at(position / 2);
    Inode added(volume_);
    added.number = volume_.super().inode_count + 1 + position;
    added.mtime = record.mtime;
    if (reference == reference_of(position / 2, true)) {
        added.mode = S_IFDIR | 0755;
        added.links = 2;
        added.parent_number = place.directory;
    } else {
        added.mode = S_IFREG | 0644;
        added.size = record.size;
        added.number = record.replaces != 0 ? record.replaces : added.number;
    }
    return added;
}

Directory CachedBytecode::listing(uint64_t reference) const {
    const Inode directory = inode(reference);
    Directory names(volume_, directory);
    const auto put = [&](std::string_view name, uint64_t added) {
        const Inode described = inode(added);
        names.put(name, {.reference = added,
                         .number = described.number,
                         .type = static_cast<uint16_t>(described.mode & S_IFMT)});
    };
    if (const size_t first = first_in(directory.number, true); first < files_.size()) {
        put(bytecode_folder, reference_of(first, true));
    }
    const bool is_added = owns(reference);
    const uint32_t number = is_added ? directory.parent_number : directory.number;
    for (size_t file = first_in(number, is_added);
         file < files_.size() && files_[file].first.directory == number &&
         files_[file].first.needs_folder == is_added;
         ++file) {
        put(files_[file].first.name, reference_of(file, false));
    }
    return names;
}

std::string CachedBytecode::load(size_t file, bool is_at_start) {
    const auto& [place, record] = files_.at(file);
    std::optional<std::string> pyc;
    if (given_[file] != Given::zeros) {
        try {
            std::string frame(record.frame_size, '\0');
            volume_.read(address_ + record.frame_start, frame);
            pyc = record.unpack(frame);
        } catch (const Error&) {
            // On a network filesystem, another node may have replaced or removed the file.
        }
    }
    const Given now = pyc ? Given::bytecode : Given::zeros;
    // An earlier server of this mount may have given out the start.
    Given before = pyc || is_at_start ? Given::nothing : Given::zeros;
    if (!given_[file].compare_exchange_strong(before, now) && before != now) {
        throw Error("the cached bytecode " + quote(place.name) + " can no longer be read");
    }
    return pyc ? std::move(*pyc) : std::string(record.size, '\0');
}

std::string CachedBytecode::read(uint64_t reference, uint64_t offset, size_t size) {
    const size_t file = (reference - first_reference) / 2;
    const auto pyc =
        partly_read_.get(file, [&] { return std::make_shared<Pyc>(Pyc{load(file, offset == 0)}); });
    if (offset + size >= pyc->bytes.size()) {
        partly_read_.forget(file);
    }
    return pyc->bytes.substr(std::min<uint64_t>(offset, pyc->bytes.size()), size);
}

}  // namespace brolga::parallax::fuse
