#include "parallax/layers/entry.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/text.hpp"
#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

constexpr size_t page_size = 1 << 20;
constexpr size_t max_xattr_value = 65536;

/// Each as its name, a NUL, its value's length in decimal, a NUL, and the value.
std::string pack_xattrs(const Xattrs& xattrs) {
    std::map<std::string_view, std::string_view> sorted;
    for (const auto& [name, value] : xattrs) {
        if (is_kept_xattr(name, value)) {
            sorted[name] = value;
        }
    }
    std::string packed;
    for (const auto& [name, value] : sorted) {
        packed += fmt::format("{}{}{}{}{}", name, '\0', value.size(), '\0', value);
    }
    return packed;
}

std::string_view take_until(std::string_view& text, char separator) {
    const std::string_view taken = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), taken.size() + 1));
    return taken;
}

/// The user stands in for root and for every other owner, so must be able to read what they could.
uint16_t usable_mode(Kind kind, uint32_t mode) {
    if (kind == Kind::symlink) {
        return 0777;
    }
    const bool executable = kind == Kind::directory || (mode & 0111) != 0;
    return (mode & 07777) | (executable ? 0500 : 0400);
}

}  // namespace

bool is_kept_xattr(std::string_view name, std::string_view value) {
    return name.starts_with("user.") && name.size() > 5 && name.size() <= max_name_length &&
           name.find('\0') == std::string_view::npos && value.size() <= max_xattr_value &&
           !name.starts_with("user.overlay.") && !name.starts_with("user.fuseoverlayfs.") &&
           name != "user.containers.override_stat";
}

Xattrs Entry::xattrs() const {
    Xattrs result;
    std::string_view packed(text + path_size + link_size, xattrs_size);
    while (!packed.empty()) {
        const std::string_view name = take_until(packed, '\0');
        const size_t length = parse_number<size_t>(take_until(packed, '\0')).value_or(0);
        const std::string_view value = packed.substr(0, length);
        packed.remove_prefix(value.size());
        result.emplace_back(name, value);
    }
    return result;
}

Entry Catalog::make_entry(const Header& header) {
    const bool is_link = header.kind == Kind::symlink || header.kind == Kind::hard_link;
    const std::string_view link = is_link ? header.link : std::string_view();
    if (header.kind == Kind::symlink && (link.empty() || link.size() > max_path_length ||
                                         link.find('\0') != std::string_view::npos)) {
        throw BadInput(fmt::format("the link {} has a target that is empty or over {} bytes",
                                   shown_path(header.path), max_path_length));
    }
    const bool has_xattrs = header.kind == Kind::file || header.kind == Kind::directory;
    const std::string xattrs = has_xattrs ? pack_xattrs(header.xattrs) : std::string();
    Entry entry{.size = header.kind == Kind::file ? header.size : 0,
                .mtime = static_cast<uint32_t>(std::clamp<int64_t>(header.mtime, 0, UINT32_MAX)),
                .xattrs_size = static_cast<uint32_t>(xattrs.size()),
                .path_size = static_cast<uint16_t>(header.path.size()),
                .link_size = static_cast<uint16_t>(link.size()),
                .mode = usable_mode(header.kind, header.mode),
                .kind = header.kind};
    if (link.empty() && xattrs.empty()) {
        adopt(entry, header.path);
    } else {
        adopt(entry, header.path + std::string(link) + xattrs);
    }
    return entry;
}

void Catalog::adopt(Entry& entry, std::string_view text) {
    check_entry_count(++entries_, limits_);
    text_bytes_ += text.size();
    if (text_bytes_ > limits_.max_name_bytes) {
        throw BadInput("the image's names and attributes exceed the limit of " +
                       human_size(limits_.max_name_bytes));
    }
    check_room(text.substr(0, entry.path_size), entry.size);
    content_bytes_ += entry.size;
    // A page never grows past its reserve, so its text never moves.
    if (pages_.empty() || pages_.back().capacity() - pages_.back().size() < text.size()) {
        pages_.emplace_back().reserve(std::max(page_size, text.size()));
    }
    entry.text = pages_.back().data() + pages_.back().size();
    pages_.back() += text;
}

void Catalog::check_room(std::string_view path, uint64_t size) const {
    if (size > limits_.max_bytes - content_bytes_) {
        throw BadInput(fmt::format("with {}, the image's files exceed the limit of {}",
                                   shown_path(path), human_size(limits_.max_bytes)));
    }
}

void check_entry_count(uint64_t count, const ConvertLimits& limits) {
    if (count > limits.max_entries) {
        throw BadInput(
            fmt::format("the image has more entries than the limit of {}", limits.max_entries),
            "keep large data sets outside the image, and mount them");
    }
}

std::string normalise_path(std::string_view path) {
    if (path.find('\0') != std::string_view::npos) {
        throw BadInput(fmt::format("the path {} holds a NUL byte", shown_path(path)));
    }
    std::string normal;
    normal.reserve(path.size());
    size_t depth = 0;
    for (std::string_view rest = path; !rest.empty();) {
        const std::string_view name = take_component(rest);
        if (name.empty() || name == ".") {
            continue;
        }
        if (name == "..") {
            if (depth-- == 0) {
                throw BadInput(fmt::format("the path {} leads out of the image", shown_path(path)));
            }
            normal.resize(split_path(normal).first.size());
            continue;
        }
        // A whiteout's name is four bytes longer than the name that it removes.
        if (name.size() > max_name_length + (name.starts_with(".wh.") && rest.empty() ? 4 : 0)) {
            throw BadInput(fmt::format("a name in {} is longer than the limit of {} bytes",
                                       shown_path(path), max_name_length));
        }
        normal += depth++ == 0 ? "" : "/";
        normal += name;
        if (depth > max_depth || normal.size() > max_path_length) {
            throw BadInput(fmt::format("the path {} is past the limit of {} levels or {} bytes",
                                       shown_path(path), max_depth, max_path_length));
        }
    }
    return normal;
}

std::pair<std::string_view, std::string_view> split_path(std::string_view path) {
    const size_t slash = path.rfind('/');
    if (slash == std::string_view::npos) {
        return {{}, path};
    }
    return {path.substr(0, slash), path.substr(slash + 1)};
}

std::string_view take_component(std::string_view& path) {
    return take_until(path, '/');
}

std::string shown_path(std::string_view path) {
    constexpr size_t longest = 200;
    return path.size() <= longest ? quote(path) : quote(path.substr(0, longest)) + "...";
}

}  // namespace brolga::parallax
