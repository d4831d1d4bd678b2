#pragma once

#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/igzip_lib.h>
#include <unistd.h>
#include <zstd.h>

#include <catch2/catch.hpp>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/atomic_file.hpp"
#include "base/process.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/convert/convert.hpp"
#include "parallax/squashfs/reader.hpp"

// Making layers, and looking at what they became.
namespace brolga::parallax::convert_test {

struct Member {
    char type = '0';
    std::string path;
    /// A file's data, or a link's target.
    std::string text;
    unsigned mode = 0644;
    unsigned mtime = 1000;
};
using Members = std::vector<Member>;

inline Member file(std::string path, std::string data = "") {
    return {'0', std::move(path), std::move(data)};
}
inline Member directory(std::string path, unsigned mode = 0755) {
    return {'5', std::move(path), "", mode};
}
inline Member soft_link(std::string path, std::string target) {
    return {'2', std::move(path), std::move(target), 0777};
}
inline Member hard_link(std::string path, std::string target) {
    return {'1', std::move(path), std::move(target)};
}

inline std::string pax_record(const std::string& key, const std::string& value) {
    const std::string rest = " " + key + "=" + value + "\n";
    size_t length = rest.size();
    while (length != rest.size() + std::to_string(length).size()) {
        ++length;
    }
    return std::to_string(length) + rest;
}

/// Sets the checksum of the header at the start of `block`.
inline std::string sealed(std::string block) {
    block.replace(148, 8, 8, ' ');
    unsigned sum = 0;
    for (const char byte : block.substr(0, 512)) {
        sum += static_cast<uint8_t>(byte);
    }
    return block.replace(148, 7, fmt::format("{:06o}{}", sum, '\0'));
}

inline std::string tar_header(const Member& member, uint64_t size) {
    std::string block(512, '\0');
    const auto put = [&](size_t offset, const std::string& text) {
        block.replace(offset, text.size(), text);
    };
    put(0, member.path.substr(0, 100));
    put(100, fmt::format("{:07o}", member.mode));
    put(108, "0000052");
    put(124, fmt::format("{:012o}{:011o}", size, member.mtime));
    block[156] = member.type;
    put(157, member.type == '1' || member.type == '2' ? member.text.substr(0, 100) : "");
    put(257, fmt::format("ustar{}00", '\0'));
    return sealed(block);
}

inline std::string tar_member(const Member& member) {
    const bool is_link = member.type == '1' || member.type == '2';
    const std::string data = is_link ? "" : member.text;
    const std::string records =
        (member.path.size() > 100 ? pax_record("path", member.path) : "") +
        (is_link && member.text.size() > 100 ? pax_record("linkpath", member.text) : "");
    return (records.empty() ? "" : tar_member({'x', "pax", records})) +
           tar_header(member, data.size()) + data + std::string(-data.size() % 512, '\0');
}

inline std::string tar(const Members& members) {
    std::string archive;
    for (const Member& member : members) {
        archive += tar_member(member);
    }
    return archive + std::string(1024, '\0');
}

inline std::string gzip(std::string data) {
    std::string out(data.size() * 2 + 1024, '\0');
    const auto stream = std::make_unique<isal_zstream>();
    isal_deflate_stateless_init(stream.get());
    stream->gzip_flag = IGZIP_GZIP;
    stream->next_in = reinterpret_cast<uint8_t*>(data.data());
    stream->avail_in = data.size();
    stream->next_out = reinterpret_cast<uint8_t*>(out.data());
    stream->avail_out = out.size();
    REQUIRE(isal_deflate_stateless(stream.get()) == COMP_OK);
    return out.substr(0, stream->total_out);
}

inline std::string zstd(const std::string& data) {
    std::string out(ZSTD_compressBound(data.size()), '\0');
    out.resize(ZSTD_compress(out.data(), out.size(), data.data(), data.size(), 1));
    return out;
}

/// With `values` below 256, it can be compressed.
inline std::string noise(size_t size, unsigned seed, unsigned values = 256) {
    std::string data(size, '\0');
    uint64_t state = seed;
    for (char& byte : data) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        byte = static_cast<char>((state >> 56) % values);
    }
    return data;
}

class TextStream final : public ByteStream {
public:
    explicit TextStream(std::string text) : text_(std::move(text)) {}
    size_t read(char* buffer, size_t size) override {
        const size_t count = text_.copy(buffer, std::min<size_t>(size, 70001), position_);
        position_ += count;
        return count;
    }

private:
    std::string text_;
    size_t position_ = 0;
};

inline Layer layer_of(const std::string& blob, const std::string& archive) {
    return {.digest = sha256_digest(blob),
            .size = blob.size(),
            .diff_id = sha256_digest(archive),
            .open = [blob] { return std::make_unique<TextStream>(blob); }};
}

inline Layer layer_of(const Members& members) {
    const std::string archive = tar(members);
    return layer_of(gzip(archive), archive);
}

/// With the smallest blocks, so that short files take every path through the writer.
inline ConvertRequest request_of(const std::vector<Members>& layers) {
    ConvertRequest request{.settings = {.block_size = 4096, .threads = 2}};
    for (const Members& members : layers) {
        request.layers.push_back(layer_of(members));
    }
    return request;
}

/// For each path, "/" for a directory, "-> TARGET" for a symbolic link, "|" for a pipe, or the
/// data.
using Listing = std::map<std::string, std::string>;

/// An image file, and what is in it.
struct Contents {
    explicit Contents(const std::string& path, uint64_t offset = 0) {
        const Fd fd = open_file(path, O_RDONLY);
        SquashfsReader reader(fd.get(), path, offset, lseek(fd.get(), 0, SEEK_END) - offset);
        reader.walk([&](Header& header, Content& content, uint64_t inode) {
            std::string data(header.size, '\0');
            content.read(data.data(), data.size());
            headers[header.path] = header;
            inodes[header.path] = inode;
            if (!header.path.empty()) {
                listing[header.path] = header.kind == Kind::directory ? "/"
                                       : header.kind == Kind::symlink ? "-> " + header.link
                                       : header.kind == Kind::fifo    ? "|"
                                                                      : data;
            }
        });
    }

    unsigned mode(const std::string& path) const { return headers.at(path).mode & 07777; }

    Listing listing;
    std::map<std::string, Header> headers;
    std::map<std::string, uint64_t> inodes;
};

struct Converted {
    explicit Converted(const ConvertRequest& request)
        : result(convert(request, open_file(path, O_RDWR | O_CREAT).get())) {}

    Contents contents() const { return Contents(path); }
    std::string bytes() const { return read_file(path, SIZE_MAX); }
    /// `below` is what it rests on itself.
    ThinBase as_base(size_t layers, const std::optional<ThinBase>& below = {}) const {
        ThinBase base{below.value_or(ThinBase{}).files, layers};
        base.files.push_back({path, path});
        return base;
    }
    Relative as_relative() const { return {path, result.index}; }

    TemporaryDirectory folder;
    std::string path = folder.path() + "/image.sqsh";
    ConvertResult result;
};

inline Listing flatten(const std::vector<Members>& layers) {
    return Converted(request_of(layers)).contents().listing;
}

/// The output of a program that must succeed.
inline std::string output_of(const std::vector<std::string>& argv) {
    const Output output = run({.argv = argv}, Deadline::after(std::chrono::seconds(120)));
    INFO(argv[0] << ": " << output.err);
    REQUIRE(output.status == 0);
    return output.out;
}

}  // namespace brolga::parallax::convert_test
