#include "parallax/source/archive.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <numeric>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "parallax/convert/convert.hpp"
#include "parallax/convert/sha256.hpp"
#include "parallax/errors.hpp"

namespace brolga::parallax {

namespace {

constexpr uint64_t block = 512;
constexpr size_t max_members = 100'000;

std::string normalised(const std::string& name) {
    return std::filesystem::path("/" + name).lexically_normal().relative_path();
}

std::string field(std::string_view header, size_t offset, size_t size) {
    const std::string_view text = header.substr(offset, size);
    return std::string(text.substr(0, text.find('\0')));
}

std::optional<uint64_t> number(std::string_view header, size_t offset, size_t size) {
    if (static_cast<unsigned char>(header[offset]) != 0x80) {
        return parse_number<uint64_t>(trim(field(header, offset, size)), 8);
    }
    uint64_t value = 0;
    for (const char byte : header.substr(offset + 1, size - 1)) {
        value = value << 8 | static_cast<unsigned char>(byte);
    }
    return value;
}

bool checksum_matches(std::string header) {
    const auto stated = number(header, 148, 8);
    header.replace(148, 8, 8, ' ');
    return stated == std::accumulate(header.begin(), header.end(), uint64_t{0},
                                     [](uint64_t sum, unsigned char byte) { return sum + byte; });
}

/// Each record is "LENGTH KEY=VALUE\n".
void read_pax_records(std::string_view text, std::map<std::string, std::string>& records) {
    while (true) {
        const size_t space = text.find(' ');
        const size_t equals = text.find('=');
        const size_t length = parse_number<size_t>(text.substr(0, space)).value_or(0);
        if (length > text.size() || equals >= length || length - equals < 2 || space > equals) {
            return;
        }
        records[std::string(text.substr(space + 1, equals - space - 1))] =
            text.substr(equals + 1, length - equals - 2);
        text.remove_prefix(length);
    }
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
    std::map<std::string, std::string> overrides;
    size_t seen = 0;
    for (uint64_t at = 0; at < archive_size;) {
        if (archive_size - at < block) {
            throw Error(quote(path_) + " is cut short", "save or copy it again");
        }
        const std::string header = Extent{path_, at, block}.read(block);
        if (header.find_first_not_of('\0') == std::string::npos) {
            break;
        }
        const auto size = overrides.contains("size") ? parse_number<uint64_t>(overrides["size"])
                                                     : number(header, 124, 12);
        if (!size || !checksum_matches(header)) {
            throw Error(
                fmt::format("{} is not a tar archive, or is damaged at byte {}", quote(path_), at));
        }
        const char type = header[156];
        const bool has_data = type < '1' || type > '6';
        const Extent data{path_, at + block, has_data ? *size : 0};
        if (data.size > archive_size - data.offset) {
            throw Error(quote(path_) + " is cut short", "save or copy it again");
        }
        if (++seen > max_members) {
            throw Error(quote(path_) + " has more than the limit of 100000 members");
        }
        at = data.offset + (data.size + block - 1) / block * block;
        if (type == 'x') {
            read_pax_records(data.read(1 << 16), overrides);
            continue;
        }
        if (type == 'L' || type == 'K') {
            overrides[type == 'L' ? "path" : "linkpath"] = field(data.read(4096), 0, 4096);
            continue;
        }
        const std::string prefix = header[262] == '\0' ? field(header, 345, 155) : "";
        overrides.try_emplace("path", prefix + "/" + field(header, 0, 100));
        overrides.try_emplace("linkpath", field(header, 157, 100));
        const std::string name = normalised(overrides["path"]);
        if (type == '0' || type == '\0') {
            members_[name] = data;
        } else if (type == '1' || type == '2') {
            const std::string from = type == '2' ? name + "/../" : "";
            links_[name] = normalised(from + overrides["linkpath"]);
        }
        overrides.clear();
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
