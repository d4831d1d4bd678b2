#include "parallax/fuse/bytecode_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/crc64.h>
#include <zstd.h>

#include <array>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/user_cache.hpp"

namespace brolga::parallax::fuse {

namespace fs = std::filesystem;

namespace {

constexpr std::array<char, 8> format{'b', 'r', 'o', 'p', 'y', 'c', '0', '1'};
constexpr std::string_view suffix = ".bytecode";
constexpr size_t max_modules = 50'000;
constexpr uint32_t max_index_size = 16 << 20;
constexpr uint32_t max_frames_end = 128 << 20;
constexpr uint64_t max_size_of_all = 1 << 30;
/// A writer needs a few seconds at most.
constexpr time_t abandoned_after_seconds = 60;

struct FileHeader {
    std::array<char, 8> format;
    std::array<char, 32> image_key;
    uint32_t index_start;
    uint32_t index_size;
    uint32_t index_checksum;
};

/// What precedes each name in the index.
struct IndexEntry {
    uint32_t directory;
    uint16_t needs_folder;
    uint16_t name_size;
    PycRecord record;
};

template <typename Record>
std::string_view bytes_of(const Record& record) {
    return {reinterpret_cast<const char*>(&record), sizeof record};
}

template <typename Record>
Record take(std::string_view& bytes) {
    Record record{};
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&record), sizeof record));
    return record;
}

/// Zeros take the place of what is missing, and the checksums notice them.
std::string read_part(const Fd& file, uint64_t start, size_t size) {
    std::string bytes(size, '\0');
    read_up_to(file.get(), start, bytes.data(), size, "the cached bytecode");
    return bytes;
}

void remove_oldest(const fs::path& directory) {
    std::multimap<time_t, std::pair<fs::path, uint64_t>, std::greater<>> newest_first;
    for (const std::string& name : list_directory(directory)) {
        if (name.find(suffix) == std::string::npos) {
            continue;
        }
        if (const auto status = status_of(directory / name)) {
            newest_first.insert({status->st_mtime, {directory / name, status->st_size}});
        }
    }
    uint64_t total = 0;
    for (const auto& [time, file] : newest_first) {
        total += file.second;
        if (total > max_size_of_all) {
            unlink(file.first.c_str());
        }
    }
}

}  // namespace

std::optional<std::string> PycRecord::unpack(std::string_view frame) const {
    thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
    std::string pyc(size, '\0');
    if (!context || checksum(frame) != frame_checksum ||
        ZSTD_decompressDCtx(context.get(), pyc.data(), size, frame.data(), frame.size()) != size) {
        return std::nullopt;
    }
    return pyc;
}

std::string bytecode_path(const std::string& cache, const std::string& image_path) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(image_path.data());
    return fmt::format("{}/{:016x}{}", cache, crc64_ecma_refl(0, bytes, image_path.size()), suffix);
}

BytecodeFile BytecodeFile::open(const std::string& path) try {
    BytecodeFile file{.fd = open_cached(path)};
    if (!file.fd) {
        return {};
    }
    const std::string start = read_part(file.fd, 0, sizeof(FileHeader));
    std::string_view rest = start;
    const auto header = take<FileHeader>(rest);
    if (header.format != format || header.index_size > max_index_size ||
        header.index_start > max_frames_end || header.index_start < sizeof header) {
        return {};
    }
    const std::string index = read_part(file.fd, header.index_start, header.index_size);
    if (checksum(index) != header.index_checksum) {
        return {};
    }
    for (rest = index; !rest.empty();) {
        const auto entry = take<IndexEntry>(rest);
        if (entry.name_size == 0 || entry.name_size > rest.size() ||
            entry.record.size > max_pyc_size || entry.record.frame_size > header.index_start) {
            return {};
        }
        PycPlace place{entry.directory, entry.needs_folder != 0,
                       std::string(rest.substr(0, entry.name_size))};
        file.index.emplace_hint(file.index.end(), std::move(place), entry.record);
        rest.remove_prefix(entry.name_size);
    }
    file.image_key = bytes_of(header.image_key);
    file.frames_end = header.index_start;
    return file;
} catch (const Error&) {
    return {};
}

bool BytecodeFile::is_intact(const PycRecord& record) const try {
    return checksum(read_part(fd, record.frame_start, record.frame_size)) == record.frame_checksum;
} catch (const Error&) {
    return false;
}

BytecodeWriter::BytecodeWriter(std::string path, std::string image_key)
    : path_(std::move(path)), image_key_(std::move(image_key)), partial_path_(path_ + ".new") {
    make_user_cache(fs::path(path_).parent_path());
    // The partial file is the lock too. Should two writers ever meet, the checksums show it.
    if (const auto other = status_of(partial_path_);
        other && std::abs(time(nullptr) - other->st_mtime) > abandoned_after_seconds) {
        unlink(partial_path_.c_str());
    }
    partial_ = create_exclusively(partial_path_, S_IRUSR | S_IWUSR);
    if (!partial_ && errno == EEXIST) {
        throw Error("another step is writing " + quote(path_));
    }
    if (!partial_) {
        throw SystemError("cannot create " + quote(partial_path_));
    }
    older_ = BytecodeFile::open(path_);
    if (older_.image_key != image_key_) {
        older_ = {.frames_end = sizeof(FileHeader)};
    }
    end_ = older_.frames_end;
}

BytecodeWriter::~BytecodeWriter() {
    if (!partial_path_.empty()) {
        unlink(partial_path_.c_str());
    }
}

void BytecodeWriter::add(const PycPlace& place, uint32_t replaces, uint32_t mtime,
                         std::string_view pyc) {
    static const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                            ZSTD_freeCCtx);
    const auto known = older_.index.find(place);
    if (!context || pyc.size() > max_pyc_size ||
        (known != older_.index.end() ? older_.is_intact(known->second)
                                     : older_.index.size() >= max_modules)) {
        return;
    }
    std::string frame(ZSTD_compressBound(pyc.size()), '\0');
    const size_t size =
        ZSTD_compressCCtx(context.get(), frame.data(), frame.size(), pyc.data(), pyc.size(), 1);
    if (ZSTD_isError(size) != 0 || size > max_frames_end - end_) {
        return;
    }
    frame.resize(size);
    write_output(partial_.get(), end_, frame);
    older_.index[place] = {.replaces = replaces,
                           .mtime = mtime,
                           .size = static_cast<uint32_t>(pyc.size()),
                           .frame_start = end_,
                           .frame_size = static_cast<uint32_t>(size),
                           .frame_checksum = checksum(frame)};
    end_ += size;
    ++added_;
}

size_t BytecodeWriter::publish() {
    if (added_ == 0) {
        return 0;
    }
    constexpr size_t step = 1 << 20;
    for (size_t done = sizeof(FileHeader); done < older_.frames_end; done += step) {
        write_output(partial_.get(), done,
                     read_part(older_.fd, done, std::min(step, older_.frames_end - done)));
    }
    std::string index;
    for (const auto& [place, record] : older_.index) {
        index += bytes_of(IndexEntry{place.directory, place.needs_folder,
                                     static_cast<uint16_t>(place.name.size()), record});
        index += place.name;
    }
    FileHeader header{format, {}, end_, static_cast<uint32_t>(index.size()), checksum(index)};
    image_key_.copy(header.image_key.data(), header.image_key.size());
    write_output(partial_.get(), end_, index);
    write_output(partial_.get(), 0, bytes_of(header));
    // It is not synced, as a crash can only leave a file that fails its checksums.
    if (close(partial_.release()) != 0 || rename(partial_path_.c_str(), path_.c_str()) != 0) {
        throw SystemError("cannot write " + quote(path_));
    }
    partial_path_.clear();
    remove_oldest(fs::path(path_).parent_path());
    return added_;
}

}  // namespace brolga::parallax::fuse
