#include "parallax/convert/snapshot.hpp"

#include "parallax/convert/image_file.hpp"

namespace brolga::parallax {

Snapshot::Snapshot(int fd, const ConvertSettings& settings, const Pulse& pulse)
    : catalog_(settings.limits),
      tree_(settings.limits),
      image_(fd, settings, pulse),
      writer_(fd, image_.map(), settings, pulse) {}

void Snapshot::add(Header& header, Content& content, std::optional<FileId> id) {
    const bool is_linkable = id && header.kind != Kind::directory;
    const auto first_name = is_linkable ? names_.find(*id) : names_.end();
    if (first_name != names_.end()) {
        header.kind = Kind::hard_link;
        header.link = first_name->second->path();
    }
    Entry& entry = entries_.emplace_back(catalog_.make_entry(header));
    if (entry.has_data()) {
        entry.location = writer_.add(content, entry.size);
    }
    tree_.add(entry);
    if (is_linkable) {
        names_.try_emplace(*id, &entry);
    }
}

ConvertResult Snapshot::finish(const ImageConfig& config) {
    tree_.add(entries_.emplace_back(store_config(image_config_json(config), catalog_, writer_)));
    writer_.finish();
    return image_.finish(tree_);
}

}  // namespace brolga::parallax
