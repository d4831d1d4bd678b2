// The small records that others can write: marks, history, Parallax's index, and the ends of thin
// images and of saved changes.
#include "base/fd.hpp"
#include "parallax/sarus/image_index.hpp"
#include "parallax/squashfs/thin.hpp"
#include "parallax/store/marks.hpp"
#include "runtime/history/entry.hpp"
#include "runtime/results/changes_file.hpp"
#include "tests/fuzz/fuzz.hpp"

void brolga::fuzz::try_input(std::string_view input) {
    using namespace parallax;
    const std::string text(input);
    if (const auto mark = parse_mark(text)) {
        require(mark->digest.find('/') == std::string::npos, "a digest can name a file");
        require(mark->process >= 0, "no process group is taken for a process");
    }
    if (const auto entry = runtime::parse_history_entry(text)) {
        const std::string written = runtime::to_json(*entry);
        const auto again = runtime::parse_history_entry(written);
        require(again && runtime::to_json(*again) == written, "an entry reads back as written");
    }
    const auto images = unless_refused([&] { return sarus::parse_image_index(input, "index"); });
    for (const sarus::IndexEntry& image : images.value_or(std::vector<sarus::IndexEntry>())) {
        require((image.id + image.top_layer).find('/') == std::string::npos, "IDs can name files");
    }
    unless_refused([&] { return sarus::config_digest_in(input, "manifest"); });

    const Fd file = make_memory_file(input);
    unless_refused([&] { return runtime::read_manifest(file.get(), "changes"); });
    // With a slash, a base could be any file or device of this machine's.
    if (input.find('/') == std::string_view::npos) {
        unless_refused([&] { return BaseFiles(file.get(), "thin", 0).size(); });
    }
}
