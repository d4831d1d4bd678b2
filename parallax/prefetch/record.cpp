#include "parallax/prefetch/record.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "base/wire.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/user_cache.hpp"
#include "parallax/squashfs/thin.hpp"

namespace brolga::parallax::prefetch {

namespace {

constexpr std::string_view format = "brolga-reads-1";
constexpr uint64_t region_size = chunks_per_region * chunk_size;
constexpr uint64_t regions_per_file = (uint64_t{1} << file_number_shift) / region_size;
constexpr size_t max_file_size = 1 << 20;
/// Less is read too quickly for a record to matter.
constexpr uint64_t least_record_size = 4 << 20;
/// Two runs of one program differ by about this much.
constexpr uint64_t least_change = 128 << 10;
constexpr int longest_filled_gap = 4;

struct StoredRegion {
    uint32_t file_fingerprint;
    uint32_t number_in_file;
    uint32_t chunks;
};

Region region_of(uint64_t chunk) {
    return {chunk / chunks_per_region, uint32_t{1} << (chunk % chunks_per_region)};
}

/// Calls `use` with the first and the number of each run of set bits.
template <typename Use>
void for_each_run(uint32_t bits, const Use& use) {
    for (int first = 0; first < 32 && (bits >> first) != 0;) {
        first += std::countr_zero(bits >> first);
        const int count = std::countr_one(bits >> first);
        use(first, count);
        first += count;
    }
}

}  // namespace

uint64_t Region::size() const {
    return std::popcount(chunks) * chunk_size;
}

std::vector<Extent> extents_of(const Region& region, const Source& source) {
    const uint64_t file = region.number / regions_per_file;
    const uint64_t end = (file << file_number_shift) + source.files.at(file).size;
    std::vector<Extent> extents;
    for_each_run(region.chunks, [&](int first, int count) {
        if (const uint64_t start = region.number * region_size + first * chunk_size; start < end) {
            extents.push_back({start, std::min(count * chunk_size, end - start)});
        }
    });
    return extents;
}

std::optional<size_t> Record::find(uint64_t chunk) const {
    const Region wanted = region_of(chunk);
    const auto place = places_.find(wanted.number);
    if (place == places_.end() || (regions_[place->second].chunks & wanted.chunks) == 0) {
        return std::nullopt;
    }
    return place->second;
}

bool Record::add(const Region& region) {
    if (size_ >= max_record_size || region.chunks == 0) {
        return false;
    }
    const auto [place, is_new] = places_.emplace(region.number, regions_.size());
    Region& own = is_new ? regions_.emplace_back(Region{region.number}) : regions_[place->second];
    const Region added{region.number, region.chunks & ~own.chunks};
    own.chunks |= added.chunks;
    size_ += added.size();
    return added.chunks != 0;
}

bool Record::add_chunk(uint64_t chunk) {
    return add(region_of(chunk));
}

Record Record::coalesced() const {
    Record result;
    for (Region region : regions_) {
        for_each_run(~region.chunks, [&](int first, int count) {
            if (first > 0 && first + count < 32 && count <= longest_filled_gap) {
                region.chunks |= ((uint32_t{1} << count) - 1) << first;
            }
        });
        result.add(region);
    }
    return result;
}

std::string Record::encode(const Source& source) const {
    std::string body;
    for (const Region& region : regions_) {
        const StoredRegion stored{source.files.at(region.number / regions_per_file).fingerprint,
                                  static_cast<uint32_t>(region.number % regions_per_file),
                                  region.chunks};
        body.append(reinterpret_cast<const char*>(&stored), sizeof stored);
    }
    return wire::pack({std::string(format), std::to_string(checksum(body)), body});
}

Record Record::decode(std::string_view bytes, const Source& source) {
    const auto words = wire::unpack(bytes);
    if (!words || words->size() != 3 || words->front() != format ||
        words->at(1) != std::to_string(checksum(words->back()))) {
        return {};
    }
    const std::string& body = words->back();
    Record known;
    bool knows_last_file = false;
    for (size_t at = 0; at + sizeof(StoredRegion) <= body.size(); at += sizeof(StoredRegion)) {
        StoredRegion stored{};
        std::memcpy(&stored, &body[at], sizeof stored);
        const auto file =
            std::ranges::find(source.files, stored.file_fingerprint, &Source::File::fingerprint);
        if (file != source.files.end() && stored.chunks != 0 &&
            stored.number_in_file * region_size < file->size) {
            const uint64_t number = file - source.files.begin();
            knows_last_file = knows_last_file || number + 1 == source.files.size();
            known.add({number * regions_per_file + stored.number_in_file, stored.chunks});
        }
    }
    const Source::File& last = source.files.back();
    if (known.empty() || knows_last_file || !last.is_all_needed) {
        return known;
    }
    // That file is newer than the record. It will be read alongside the rest.
    Record guessed;
    const uint64_t first = (source.files.size() - 1) * regions_per_file * chunks_per_region;
    for (uint64_t done = 0, place = 0; const Region& region : known.regions_) {
        guessed.add(region);
        for (++place; done * chunk_size < last.size * place / known.regions_.size(); ++done) {
            guessed.add_chunk(first + done);
        }
    }
    return guessed;
}

std::string read_record_file(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
        try {
            if (const Fd file = open_cached(path)) {
                return read_all(file.get(), max_file_size, path);
            }
        } catch (const Error&) {
            // It is only a hint, and this start will replace it.
        }
    }
    return {};
}

std::optional<Record> revise(const Record& old, const Record& seen, bool saw_all) {
    uint64_t foreseen = 0;
    for (const Region& region : seen.regions()) {
        for_each_run(region.chunks, [&](int first, int count) {
            for (int index = first; index < first + count; ++index) {
                foreseen += old.find(region.number * chunks_per_region + index) ? chunk_size : 0;
            }
        });
    }
    // A start that has only read less may have failed, and so says nothing about the next.
    if (seen.size() < least_record_size || seen.size() - foreseen < least_change) {
        return std::nullopt;
    }
    const bool is_other_program = saw_all && foreseen < old.size() / 2;
    Record revised = saw_all ? seen : old;
    if (!is_other_program) {
        for (const Region& region : (saw_all ? old : seen).regions()) {
            revised.add(region);
        }
    }
    return revised.coalesced();
}

}  // namespace brolga::parallax::prefetch
