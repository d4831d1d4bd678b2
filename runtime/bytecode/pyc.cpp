#include "runtime/bytecode/pyc.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstring>

#include "base/text.hpp"

namespace brolga::runtime {

namespace {

constexpr uint32_t by_timestamp = 0, by_unchecked_hash = 1, by_checked_hash = 3;

struct PycHeader {
    uint32_t magic;
    uint32_t flags;
    /// The source's hash, or its time and, in the upper half, its size.
    uint64_t stamp;
};
static_assert(sizeof(PycHeader) == pyc_header_size && std::endian::native == std::endian::little);

/// Filled up with zeros if `bytes` is short.
template <typename Value>
Value read_as(std::string_view bytes) {
    Value value{};
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
}

uint64_t timestamp_of(const PythonSource& source) {
    return uint64_t{source.text.size()} << 32 | source.mtime;
}

/// With the upper half of the key 0. OpenSSL's would cost more to load than this takes to run.
template <int word_rounds, int final_rounds>
uint64_t siphash(uint64_t key, std::string_view data) {
    std::array<uint64_t, 4> state{key ^ 0x736f6d6570736575, 0x646f72616e646f6d,
                                  key ^ 0x6c7967656e657261, 0x7465646279746573};
    const auto stir = [&](int rounds) {
        auto& [a, b, c, d] = state;
        while (rounds-- > 0) {
            a += b;
            c += d;
            b = std::rotl(b, 13) ^ a;
            d = std::rotl(d, 16) ^ c;
            a = std::rotl(a, 32) + d;
            c += b;
            b = std::rotl(b, 17) ^ c;
            d = std::rotl(d, 21) ^ a;
            c = std::rotl(c, 32);
        }
    };
    const auto absorb = [&](uint64_t word) {
        state[3] ^= word;
        stir(word_rounds);
        state[0] ^= word;
    };
    const uint64_t length_mark = uint64_t{data.size()} << 56;
    for (; data.size() >= sizeof key; data.remove_prefix(sizeof key)) {
        absorb(read_as<uint64_t>(data));
    }
    absorb(read_as<uint64_t>(data) | length_mark);
    state[2] ^= 0xff;
    stir(final_rounds);
    return state[0] ^ state[1] ^ state[2] ^ state[3];
}

}  // namespace

std::optional<PycName> parse_pyc_name(std::string_view name) {
    constexpr std::string_view tag = ".cpython-3";
    const size_t start = name.rfind(tag);
    if (start == std::string_view::npos) {
        return std::nullopt;
    }
    const std::string_view rest = name.substr(start + tag.size());
    const size_t dot = std::min(rest.find('.'), rest.size());
    const std::string_view ending = rest.substr(dot);
    const unsigned minor = parse_number<unsigned>(rest.substr(0, dot)).value_or(0);
    if (minor < 7 || (ending != ".pyc" && ending != ".opt-1.pyc" && ending != ".opt-2.pyc")) {
        return std::nullopt;
    }
    return PycName{std::string(name.substr(0, start)) + ".py", minor};
}

bool has_stale_timestamp(std::string_view pyc, const PythonSource& source) {
    const auto header = read_as<PycHeader>(pyc);
    return header.flags == by_timestamp && header.stamp != timestamp_of(source);
}

bool bind_to_source(std::string& pyc, const PycName& name, const PythonSource& source) {
    auto header = read_as<PycHeader>(pyc);
    if (pyc.size() <= sizeof header || pyc.compare(2, 2, "\r\n") != 0) {
        return false;
    }
    const uint64_t hash = name.minor_version >= 11 ? siphash<1, 3>(header.magic, source.text)
                                                   : siphash<2, 4>(header.magic, source.text);
    const bool is_hashed = header.flags == by_checked_hash || header.flags == by_unchecked_hash;
    if (is_hashed ? header.stamp != hash
                  : header.flags != by_timestamp || header.stamp != timestamp_of(source)) {
        return false;
    }
    header = {header.magic, by_checked_hash, hash};
    std::memcpy(pyc.data(), &header, sizeof header);
    return true;
}

std::vector<std::string> recorded_sources(std::string_view pyc, const PycName& name) {
    const std::string ending = "/" + name.source;
    std::vector<std::string> paths;
    for (size_t last = pyc.find(ending, pyc_header_size); last != std::string_view::npos;
         last = pyc.find(ending, last + 1)) {
        const size_t end = last + ending.size();
        // A string follows its length, which takes one byte or four. A byte within a path may
        // look like that too.
        for (size_t start = last; start > pyc_header_size && end - start < PATH_MAX; --start) {
            if (pyc[start] == '/' && (static_cast<uint8_t>(pyc[start - 1]) == end - start ||
                                      read_as<uint32_t>(pyc.substr(start - 4)) == end - start)) {
                paths.emplace_back(pyc.substr(start, end - start));
            }
        }
    }
    return paths;
}

}  // namespace brolga::runtime
