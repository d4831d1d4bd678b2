#include "parallax/squashfs/snapshot.hpp"

namespace brolga::parallax {

Snapshot::Snapshot(int fd, const ConvertSettings& settings, const ProgressCheck& check_progress)
    : catalog_(settings.limits),
      tree_(settings.limits),
      image_(fd, settings, check_progress),
      writer_(fd, image_.map(), settings, check_progress) {}

void Snapshot::add(Header& header, Content& content, std::optional<FileId> id) {
    add(header, has(id) ? Location() : store(header, content), id);
}

Location Snapshot::store(const Header& header, Content& content) {
    if (header.kind != Kind::file || header.size == 0) {
        return {};
    }
    catalog_.check_room(header.path, header.size);
    return writer_.add(content, header.size, header.path);
}

void Snapshot::add(Header& header, Location location, std::optional<FileId> id) {
    const bool is_linkable = id && header.kind != Kind::directory;
    const auto first_name = is_linkable ? names_.find(*id) : names_.end();
    if (first_name != names_.end()) {
        header.kind = Kind::hard_link;
        header.link = first_name->second->path();
    }
    Entry& entry = entries_.emplace_back(catalog_.make_entry(header));
    if (entry.has_data()) {
        entry.location = location;
    }
    tree_.add(entry);
    if (is_linkable) {
        names_.try_emplace(*id, &entry);
    }
}

ConvertResult Snapshot::finish(const std::string& config_json) {
    tree_.add(entries_.emplace_back(store_config(config_json, catalog_, writer_)));
    writer_.finish();
    return image_.finish(tree_);
}

}  // namespace brolga::parallax
