#include "parallax/layers/tar_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace brolga::parallax {

namespace {

constexpr size_t block_size = 512;
constexpr size_t name_size = 100;
/// Eleven octal digits.
constexpr uint64_t max_number = (uint64_t{1} << 33) - 1;

std::string header_block(char type, std::string_view path, std::string_view link, uint32_t mode,
                         uint64_t size, uint64_t mtime) {
    std::string block(block_size, '\0');
    const auto put = [&](size_t at, std::string_view text) { text.copy(&block[at], name_size); };
    put(0, path);
    put(100, fmt::format("{:07o}", mode & 07777));
    put(108, "0000000");
    put(116, "0000000");
    put(124, fmt::format("{:011o}", size > max_number ? 0 : size));
    put(136, fmt::format("{:011o}", std::min(mtime, max_number)));
    block[156] = type;
    put(157, link);
    put(257, "ustar");
    put(263, "00");
    put(148, "        ");
    unsigned sum = 0;
    for (const unsigned char byte : block) {
        sum += byte;
    }
    put(148, fmt::format("{:06o}{}", sum, '\0'));
    return block;
}

/// It starts with its own length, those digits included.
std::string pax_record(std::string_view key, std::string_view value) {
    const std::string rest = fmt::format(" {}={}\n", key, value);
    const size_t guess = rest.size() + std::to_string(rest.size()).size();
    return std::to_string(rest.size() + std::to_string(guess).size()) + rest;
}

}  // namespace

void TarWriter::add(const Header& header, Content& content) {
    static const std::map<Kind, char> types{{Kind::file, '0'},
                                            {Kind::hard_link, '1'},
                                            {Kind::symlink, '2'},
                                            {Kind::directory, '5'},
                                            {Kind::fifo, '6'}};
    const std::string path =
        (header.path.empty() ? "." : header.path) + (header.kind == Kind::directory ? "/" : "");
    const uint64_t size = header.kind == Kind::file ? header.size : 0;
    std::string records = path.size() > name_size ? pax_record("path", path) : "";
    records += header.link.size() > name_size ? pax_record("linkpath", header.link) : "";
    records += size > max_number ? pax_record("size", std::to_string(size)) : "";
    for (const auto& [name, value] : header.xattrs) {
        // A record's key ends at the first "=".
        if (name.find('=') == std::string::npos) {
            records += pax_record("SCHILY.xattr." + name, value);
        }
    }
    if (!records.empty()) {
        sink_(header_block('x', "PaxHeader", "", 0644, records.size(), 0) + records);
        pad(records.size());
    }
    sink_(header_block(types.at(header.kind), path, header.link, header.mode, size,
                       std::max<int64_t>(header.mtime, 0)));
    for (uint64_t left = size; left > 0;) {
        const size_t count = std::min<uint64_t>(left, buffer_.size());
        content.read(buffer_.data(), count);
        sink_({buffer_.data(), count});
        left -= count;
    }
    pad(size);
}

void TarWriter::finish() {
    sink_(std::string(2 * block_size, '\0'));
}

void TarWriter::pad(uint64_t size) {
    if (size % block_size != 0) {
        sink_(std::string(block_size - size % block_size, '\0'));
    }
}

}  // namespace brolga::parallax
