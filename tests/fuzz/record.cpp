// A record of what a start has read, behind a right checksum.
#include "parallax/prefetch/record.hpp"

#include "base/wire.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/squashfs/thin.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    using namespace parallax::prefetch;
    static const Source source{.files = {{1, 40'000'000}, {2, 3'000'001}, {3, 100'000, true}}};
    require(Record::decode(input, source).size() <= max_record_size, "a record is bounded");
    const Record record =
        Record::decode(wire::pack({"brolga-reads-1", std::to_string(parallax::checksum(input)),
                                   std::string(input)}),
                       source);
    for (const Record& each : {record, record.coalesced()}) {
        for (const Region& region : each.regions()) {
            for (const auto [address, size] : extents_of(region, source)) {
                const uint64_t file = parallax::file_number(address);
                require(address - (file << parallax::file_number_shift) + size <=
                            source.files.at(file).size,
                        "nothing is read beyond a file's end");
            }
        }
    }
    require(Record::decode(record.encode(source), source).regions() == record.regions(),
            "a record reads back as it is written");
}
