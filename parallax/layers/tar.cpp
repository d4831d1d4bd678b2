#include "parallax/layers/tar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t block_size = 512;
/// Of a PAX header, a long name or a sparse map; Podman's limit too.
constexpr uint64_t max_extension_size = 1 << 20;
constexpr int max_extensions_in_a_row = 16;

struct Field {
    size_t offset;
    size_t size;
};

constexpr Field name_field{0, 100}, mode_field{100, 8}, size_field{124, 12}, mtime_field{136, 12},
    checksum_field{148, 8}, link_field{157, 100}, magic_field{257, 6}, prefix_field{345, 155},
    real_size_field{483, 12};
constexpr size_t type_offset = 156;

using Block = std::array<char, block_size>;

std::string_view up_to_nul(std::string_view text) {
    return text.substr(0, text.find('\0'));
}

std::string_view raw(const Block& block, Field field) {
    return {block.data() + field.offset, field.size};
}

/// Octal, or big-endian two's complement if the first bit is set.
int64_t number(const Block& block, Field field) {
    std::string_view digits = raw(block, field);
    if ((digits[0] & 0x80) != 0) {
        const unsigned flip = (digits[0] & 0x40) != 0 ? 0xff : 0;
        uint64_t value = (static_cast<uint8_t>(digits[0]) ^ flip) & 0x7f;
        for (const char byte : digits.substr(1)) {
            if (value >> 55 != 0) {
                throw BadInput("a tar header holds a number that is too large");
            }
            value = value << 8 | (static_cast<uint8_t>(byte) ^ flip);
        }
        return static_cast<int64_t>(flip != 0 ? ~value : value);
    }
    constexpr std::string_view blanks(" \0", 2);
    digits.remove_prefix(std::min(digits.size(), digits.find_first_not_of(blanks)));
    digits = digits.substr(0, digits.find_first_of(blanks));
    const auto value = digits.empty() ? 0 : parse_number<uint64_t>(digits, 8);
    if (!value) {
        throw BadInput("it is not a tar archive, or a header is damaged");
    }
    return static_cast<int64_t>(*value);
}

uint64_t size_number(const Block& block, Field field) {
    const int64_t value = number(block, field);
    if (value < 0) {
        throw BadInput("a tar header gives a negative size");
    }
    return value;
}

uint64_t decimal(std::string_view text) {
    const auto value = parse_number<int64_t>(text);
    if (!value || *value < 0) {
        throw BadInput(fmt::format("a PAX header gives {} for a size", shown_path(text)));
    }
    return *value;
}

bool is_zero(const Block& block) {
    return block == Block{};
}

/// Some old archivers summed signed bytes.
void check_checksum(Block block) {
    const int64_t stated = number(block, checksum_field);
    std::memset(block.data() + checksum_field.offset, ' ', checksum_field.size);
    int sum = 0;
    int high_bytes = 0;
    for (const char byte : block) {
        sum += static_cast<uint8_t>(byte);
        high_bytes += static_cast<uint8_t>(byte) >> 7;
    }
    if (stated != sum && stated != sum - 256 * high_bytes) {
        throw BadInput("it is not a tar archive, or a header is damaged");
    }
}

std::string ustar_name(const Block& block) {
    const std::string_view name = up_to_nul(raw(block, name_field));
    // GNU's own format, whose magic ends in a space, keeps other things where the prefix would be.
    const bool has_prefix = raw(block, magic_field) == std::string_view("ustar\0", 6);
    const std::string_view prefix = has_prefix ? up_to_nul(raw(block, prefix_field)) : "";
    return prefix.empty() ? std::string(name) : fmt::format("{}/{}", prefix, name);
}

Kind kind_of(char type, std::string_view path) {
    switch (type) {
    case '\0':
        return path.ends_with('/') ? Kind::directory : Kind::file;
    case '0':
    case '7':
    case 'S':
        return Kind::file;
    case '1':
        return Kind::hard_link;
    case '2':
        return Kind::symlink;
    case '3':
    case '4':
        return Kind::device;
    case '5':
        return Kind::directory;
    case '6':
        return Kind::fifo;
    default:
        throw BadInput(
            fmt::format("{} has the unknown tar type {}", shown_path(path), quote({&type, 1})));
    }
}

}  // namespace

/// What the headers before a member say about it.
struct TarReader::Extensions {
    std::optional<std::string> path, link, sparse_name;
    std::optional<uint64_t> size, sparse_size;
    std::optional<int64_t> mtime;
    /// Offsets and lengths, in turn.
    std::vector<uint64_t> sparse_map;
    bool map_is_inline = false;
    Xattrs xattrs;

    /// Records are "LENGTH KEY=VALUE\n", where LENGTH counts the whole record.
    void parse_pax(std::string_view text) {
        while (!text.empty()) {
            const size_t space = text.find(' ');
            const size_t length = parse_number<size_t>(text.substr(0, space)).value_or(0);
            const size_t equals = text.substr(0, length).find('=');
            if (length > text.size() || equals == std::string_view::npos || equals < space ||
                text[length - 1] != '\n') {
                throw BadInput("a PAX header is damaged");
            }
            set(text.substr(space + 1, equals - space - 1),
                text.substr(equals + 1, length - equals - 2));
            text.remove_prefix(length);
        }
    }

    void set(std::string_view key, std::string_view value) {
        constexpr std::string_view xattr_prefix = "SCHILY.xattr.";
        if (key.starts_with(xattr_prefix)) {
            xattrs.emplace_back(key.substr(xattr_prefix.size()), value);
        } else if (value.empty()) {
            return;
        } else if (key == "path") {
            path = value;
        } else if (key == "linkpath") {
            link = value;
        } else if (key == "size") {
            size = decimal(value);
        } else if (key == "mtime") {
            mtime = parse_number<int64_t>(value.substr(0, value.find('.')));
        } else if (key == "GNU.sparse.name") {
            sparse_name = value;
        } else if (key == "GNU.sparse.size" || key == "GNU.sparse.realsize") {
            sparse_size = decimal(value);
        } else if (key == "GNU.sparse.major") {
            map_is_inline = decimal(value) > 0;
        } else if (key == "GNU.sparse.offset" || key == "GNU.sparse.numbytes" ||
                   key == "GNU.sparse.map") {
            for (const std::string& each : split(value, ',')) {
                sparse_map.push_back(decimal(each));
            }
        }
    }
};

uint64_t TarReader::take(char* buffer, uint64_t size) {
    uint64_t taken = 0;
    while (taken < size) {
        if (chunk_.empty()) {
            chunk_ = source_();
            if (chunk_.empty()) {
                break;
            }
        }
        const size_t count = std::min<uint64_t>(chunk_.size(), size - taken);
        if (buffer != nullptr) {
            std::memcpy(buffer + taken, chunk_.data(), count);
        }
        chunk_.remove_prefix(count);
        taken += count;
    }
    return taken;
}

void TarReader::take_data(char* buffer, uint64_t size) {
    if (size > stored_left_ || take(buffer, size) != size) {
        throw BadInput("the archive is cut short in " + shown_path(member_));
    }
    stored_left_ -= size;
}

void TarReader::begin_data(uint64_t size) {
    stored_left_ = size;
    padding_ = -size % block_size;
}

// Real images end without the two zero blocks, and even within the last file's padding.
bool TarReader::next_block(Block& block) {
    take_data(nullptr, stored_left_);
    take(nullptr, std::exchange(padding_, 0));
    for (int zero_blocks = 0; zero_blocks < 2; ++zero_blocks) {
        const uint64_t count = take(block.data(), block.size());
        if (count == 0) {
            return false;
        }
        if (count < block.size()) {
            throw BadInput("it is not a tar archive, or is cut short in a header");
        }
        if (!is_zero(block)) {
            if (zero_blocks > 0) {
                throw BadInput("a tar header has been overwritten with zeros");
            }
            check_checksum(block);
            return true;
        }
    }
    return false;
}

std::string TarReader::read_extension(const Block& block) {
    const uint64_t size = size_number(block, size_field);
    if (size > max_extension_size) {
        throw BadInput(fmt::format("an extended tar header of {} bytes is past the limit of {}",
                                   size, max_extension_size));
    }
    member_ = up_to_nul(raw(block, name_field));
    begin_data(size);
    std::string text(size, '\0');
    take_data(text.data(), size);
    return text;
}

bool TarReader::next(Header& header) {
    Extensions extensions;
    Block block;
    bool member_is_due = false;
    for (int count = 0; count <= max_extensions_in_a_row; ++count) {
        if (!next_block(block)) {
            if (member_is_due) {
                throw BadInput("the archive is cut short after an extended header");
            }
            return false;
        }
        const char type = block[type_offset];
        if (type == 'g' || type == 'V') {
            read_extension(block);
            continue;
        }
        if (type == 'x') {
            extensions.parse_pax(read_extension(block));
        } else if (type == 'L') {
            extensions.path = up_to_nul(read_extension(block));
        } else if (type == 'K') {
            extensions.link = up_to_nul(read_extension(block));
        } else {
            read_member(block, extensions, header);
            return true;
        }
        member_is_due = true;
    }
    throw BadInput(fmt::format("one member has more extended headers than the limit of {}",
                               max_extensions_in_a_row));
}

void TarReader::read_member(const Block& block, Extensions& extensions, Header& header) {
    if (extensions.sparse_name) {
        extensions.path = extensions.sparse_name;
    }
    header.path = extensions.path ? std::move(*extensions.path) : ustar_name(block);
    header.link =
        extensions.link ? std::string_view(*extensions.link) : up_to_nul(raw(block, link_field));
    header.kind = kind_of(block[type_offset], header.path);
    header.mode = static_cast<uint32_t>(number(block, mode_field) & 07777);
    header.mtime = extensions.mtime ? *extensions.mtime : number(block, mtime_field);
    header.xattrs = std::move(extensions.xattrs);
    header.size = 0;
    if (header.kind == Kind::file) {
        header.size = extensions.size ? *extensions.size : size_number(block, size_field);
    }
    member_ = header.path;
    begin_data(header.size);
    spans_.clear();
    span_ = 0;
    position_ = 0;

    if (block[type_offset] == 'S') {
        header.size = size_number(block, real_size_field);
        read_gnu_sparse_map(block);
    } else if (header.kind == Kind::file && extensions.sparse_size) {
        header.size = *extensions.sparse_size;
        const auto map =
            extensions.map_is_inline ? read_inline_sparse_map() : std::move(extensions.sparse_map);
        for (size_t index = 0; index + 1 < map.size(); index += 2) {
            spans_.push_back({map[index], map[index + 1]});
        }
    } else {
        spans_.push_back({0, header.size});
    }
    check_spans(header.size);
}

// The header has room for four spans, and a flag that another block of 21 follows.
void TarReader::read_gnu_sparse_map(const Block& block) {
    const auto read_spans = [&](const Block& from, size_t offset, size_t count) {
        const size_t end = offset + 24 * count;
        for (; offset < end && from[offset] != '\0'; offset += 24) {
            spans_.push_back(
                {size_number(from, {offset, 12}), size_number(from, {offset + 12, 12})});
        }
        return from[end] != '\0';
    };
    bool more = read_spans(block, 386, 4);
    for (uint64_t size = 0; more; size += block_size) {
        Block extra;
        if (size >= max_extension_size || take(extra.data(), extra.size()) != extra.size()) {
            throw BadInput(fmt::format("the sparse map of {} has no end", shown_path(member_)));
        }
        more = read_spans(extra, 0, 21);
    }
}

// Lines of decimal numbers at the start of the data: how many spans, then each offset and length.
std::vector<uint64_t> TarReader::read_inline_sparse_map() {
    std::string text;
    size_t parsed = 0;
    const auto next_number = [&] {
        size_t end = text.find('\n', parsed);
        while (end == std::string::npos) {
            const size_t size = text.size();
            if (size >= max_extension_size) {
                throw BadInput(fmt::format("the sparse map of {} has no end", shown_path(member_)));
            }
            text.resize(size + block_size);
            take_data(text.data() + size, block_size);
            end = text.find('\n', size);
        }
        const size_t start = std::exchange(parsed, end + 1);
        return decimal(std::string_view(text).substr(start, end - start));
    };
    std::vector<uint64_t> map;
    for (uint64_t left = 2 * next_number(); left > 0; --left) {
        map.push_back(next_number());
    }
    return map;
}

void TarReader::check_spans(uint64_t file_size) const {
    uint64_t end = 0;
    uint64_t stored = 0;
    bool in_order = true;
    for (const Span& span : spans_) {
        in_order = in_order && span.offset >= end && span.offset + span.size <= file_size;
        end = span.offset + span.size;
        stored += span.size;
    }
    if (!in_order || stored != stored_left_) {
        throw BadInput(fmt::format("the sparse map of {} is damaged", shown_path(member_)));
    }
}

void TarReader::drop_finished_spans() {
    while (span_ < spans_.size() && spans_[span_].offset + spans_[span_].size <= position_) {
        ++span_;
    }
}

void TarReader::read(char* buffer, size_t size) {
    while (size > 0) {
        drop_finished_spans();
        const Span span = span_ < spans_.size() ? spans_[span_] : Span{position_ + size, 0};
        size_t count = 0;
        if (position_ < span.offset) {
            count = std::min<uint64_t>(size, span.offset - position_);
            std::memset(buffer, 0, count);
        } else {
            count = std::min<uint64_t>(size, span.offset + span.size - position_);
            take_data(buffer, count);
        }
        buffer += count;
        size -= count;
        position_ += count;
    }
}

bool TarReader::skip_hole(size_t size) {
    drop_finished_spans();
    if (span_ < spans_.size() && spans_[span_].offset < position_ + size) {
        return false;
    }
    position_ += size;
    return true;
}

}  // namespace brolga::parallax
