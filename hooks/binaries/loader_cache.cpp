#include "hooks/binaries/loader_cache.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "hooks/binaries/machine.hpp"

namespace brolga::hooks {

namespace {

constexpr std::string_view magic = "glibc-ld.so.cache1.1";
constexpr std::string_view old_magic = "ld.so-1.7.0";
constexpr uint8_t little_endian = 2;

struct Header {
    std::array<char, 20> magic;
    uint32_t count;
    uint32_t strings_size;
    uint8_t byte_order;
    std::array<uint8_t, 3> padding;
    uint32_t extension;
    std::array<uint32_t, 3> unused;
};

struct Record {
    int32_t flags;
    uint32_t name;
    uint32_t path;
    uint32_t os_version;
    uint64_t hwcap;
};

/// What follows the strings: this, and that many sections.
struct Extension {
    uint32_t magic;
    uint32_t count;
};

struct Section {
    uint32_t tag;
    uint32_t flags;
    uint32_t offset;
    uint32_t size;
};

constexpr uint32_t extension_magic = 0xeaa42174;
constexpr uint32_t hwcaps_tag = 1;

static_assert(sizeof(Header) == 48 && sizeof(Record) == 24);

template <typename T>
T read_at(std::string_view bytes, size_t offset) {
    T value{};
    if (offset <= bytes.size() && bytes.size() - offset >= sizeof value) {
        std::memcpy(&value, bytes.data() + offset, sizeof value);
    }
    return value;
}

template <typename T>
std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string_view string_at(std::string_view table, uint32_t offset) {
    constexpr size_t longest = 4096;
    const std::string_view rest = table.substr(std::min<size_t>(offset, table.size()), longest);
    const size_t end = rest.find('\0');
    return end == std::string_view::npos ? std::string_view() : rest.substr(0, end);
}

/// Such as "x86-64-v3". The extension's offsets count from the start of the file.
std::vector<std::string_view> hwcaps_subdirectories(std::string_view file, std::string_view table) {
    constexpr uint32_t most = 256;
    const size_t start = read_at<Header>(table, 0).extension;
    const auto extension = read_at<Extension>(file, start);
    for (size_t index = 0;
         extension.magic == extension_magic && index < std::min(extension.count, most); ++index) {
        const auto section =
            read_at<Section>(file, start + sizeof extension + index * sizeof(Section));
        if (section.tag != hwcaps_tag) {
            continue;
        }
        std::vector<std::string_view> names;
        for (size_t at = 0; at < std::min(section.size / 4, most); ++at) {
            names.push_back(string_at(table, read_at<uint32_t>(file, section.offset + 4 * at)));
            if (names.back().empty()) {
                return {};
            }
        }
        return names;
    }
    return {};
}

bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

/// Removes the leading digits of `text`, and gives them without leading zeros.
std::string_view take_number(std::string_view& text) {
    const size_t length = std::find_if_not(text.begin(), text.end(), is_digit) - text.begin();
    const std::string_view digits = text.substr(0, length);
    text.remove_prefix(length);
    return digits.substr(std::min(digits.find_first_not_of('0'), length));
}

bool comes_first(const LoaderCache::Entry& a, const LoaderCache::Entry& b) {
    return compare_names(a.name, b.name) > 0;
}

}  // namespace

int compare_names(std::string_view a, std::string_view b) {
    while (!a.empty() && !b.empty()) {
        if (is_digit(a[0]) != is_digit(b[0])) {
            return is_digit(a[0]) ? 1 : -1;
        }
        if (is_digit(a[0])) {
            const std::string_view x = take_number(a);
            const std::string_view y = take_number(b);
            if (x != y) {
                return std::pair(x.size(), x) < std::pair(y.size(), y) ? -1 : 1;
            }
        } else if (a[0] != b[0]) {
            return a[0] < b[0] ? -1 : 1;
        } else {
            a.remove_prefix(1);
            b.remove_prefix(1);
        }
    }
    return static_cast<int>(!a.empty()) - static_cast<int>(!b.empty());
}

bool LoaderCache::Entry::is_native() const {
    return flags == machine::cache_flags && hwcap == 0;
}

LoaderCache::LoaderCache(std::string bytes) : bytes_(std::move(bytes)) {
    std::string_view table = bytes_;
    if (table.starts_with(old_magic)) {
        const size_t old_size = 16 + size_t{12} * read_at<uint32_t>(table, 12);
        table.remove_prefix(std::min(table.size(), (old_size + 7) / 8 * 8));
    }
    const auto header = read_at<Header>(table, 0);
    if (!table.starts_with(magic) || sizeof header + header.count * sizeof(Record) > table.size()) {
        return;
    }
    table_ = table;
    entries_.reserve(header.count);
    for (size_t index = 0; index < header.count; ++index) {
        const auto record = read_at<Record>(table, sizeof header + index * sizeof(Record));
        const Entry entry{string_at(table, record.name), string_at(table, record.path),
                          record.flags, record.hwcap};
        if (!entry.name.empty() && entry.path.starts_with('/')) {
            entries_.push_back(entry);
        }
    }
    if (!std::is_sorted(entries_.begin(), entries_.end(), comes_first)) {
        std::stable_sort(entries_.begin(), entries_.end(), comes_first);
    }
}

std::vector<std::string> LoaderCache::find(std::string_view name) const {
    std::vector<std::string> paths;
    const auto [first, last] =
        std::equal_range(entries_.begin(), entries_.end(), Entry{name}, comes_first);
    for (auto entry = first; entry != last; ++entry) {
        if (entry->is_native()) {
            paths.emplace_back(entry->path);
        }
    }
    return paths;
}

std::string LoaderCache::with(const std::map<std::string, std::string>& libraries) const {
    // The old table is kept whole, as the start of the new one's strings.
    std::string strings(table_);
    const auto store = [&](std::string_view text) {
        const auto offset = static_cast<uint32_t>(strings.size());
        strings.append(text).push_back('\0');
        return offset;
    };
    std::vector<Entry> added;
    added.reserve(libraries.size());
    for (const auto& [name, path] : libraries) {
        added.push_back({name, path, machine::cache_flags});
    }
    std::sort(added.begin(), added.end(), comes_first);

    // These entries index the list of glibc-hwcaps directories.
    constexpr uint64_t hwcaps_extension = uint64_t{1} << 62;
    const std::vector<std::string_view> subdirectories = hwcaps_subdirectories(bytes_, table_);
    std::vector<Record> records;
    records.reserve(entries_.size() + added.size());
    auto old = entries_.begin();
    const auto keep_old = [&](auto end, bool replaced) {
        for (; old != end; ++old) {
            if (((old->hwcap & hwcaps_extension) == 0 ||
                 static_cast<uint32_t>(old->hwcap) < subdirectories.size()) &&
                !(replaced && old->flags == machine::cache_flags)) {
                records.push_back(
                    {old->flags, static_cast<uint32_t>(old->name.data() - table_.data()),
                     static_cast<uint32_t>(old->path.data() - table_.data()), 0, old->hwcap});
            }
        }
    };
    for (const Entry& entry : added) {
        const auto [first, last] = std::equal_range(old, entries_.end(), entry, comes_first);
        keep_old(first, false);
        records.push_back({entry.flags, store(entry.name), store(entry.path), 0, 0});
        keep_old(last, true);
    }
    keep_old(entries_.end(), false);

    Header header{};
    std::copy(magic.begin(), magic.end(), header.magic.begin());
    header.count = records.size();
    header.strings_size = strings.size();
    header.byte_order = little_endian;
    const size_t strings_start = sizeof header + records.size() * sizeof(Record);
    if (!subdirectories.empty()) {
        strings.resize((strings.size() + 3) / 4 * 4);
        header.extension = strings_start + strings.size();
        const auto list_start =
            static_cast<uint32_t>(header.extension + sizeof(Extension) + sizeof(Section));
        strings += bytes_of(Extension{extension_magic, 1});
        strings += bytes_of(
            Section{hwcaps_tag, 0, list_start, static_cast<uint32_t>(4 * subdirectories.size())});
        for (const std::string_view name : subdirectories) {
            strings +=
                bytes_of(static_cast<uint32_t>(strings_start + (name.data() - table_.data())));
        }
    }
    std::string file(bytes_of(header));
    for (Record& record : records) {
        record.name += strings_start;
        record.path += strings_start;
        file += bytes_of(record);
    }
    return file + strings;
}

}  // namespace brolga::hooks
