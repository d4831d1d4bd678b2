#include "parallax/layers/hidden_paths.hpp"

namespace brolga::parallax {

HiddenPaths::Mark* HiddenPaths::Mark::find(std::string_view name) const {
    if (children == nullptr) {
        return nullptr;
    }
    const auto found = children->find(name);
    return found == children->end() ? nullptr : &found->second;
}

HiddenPaths::Mark& HiddenPaths::child(Mark& parent, std::string_view name) {
    if (parent.children == nullptr) {
        parent.children = std::pmr::polymorphic_allocator<>(&arena_).new_object<Marks>();
    }
    const auto [found, is_new] = parent.children->try_emplace(name);
    if (is_new) {
        check_entry_count(++marks_, limits_);
    }
    return found->second;
}

HiddenPaths::Mark& HiddenPaths::mark(std::string_view path) {
    if (path.empty()) {
        return root_;
    }
    auto [parent, name] = split_path(path);
    if (parent != marked_.path) {
        marked_ = {parent, &root_};
        while (!parent.empty()) {
            marked_.mark = &child(*marked_.mark, take_component(parent));
        }
    }
    return child(*marked_.mark, name);
}

void HiddenPaths::add(const LayerRecord& layer) {
    ++layers_;
    for (const Entry& entry : layer.entries) {
        if (entry.kind == Kind::hard_link) {
            Mark& target = mark(entry.link());
            const bool removed = target.layer == layers_ && target.removed;
            target.linked = target.linked || target.layer != layers_ || removed;
        }
        Mark& marked = mark(entry.path());
        marked.layer = layers_;
        marked.removed = entry.kind == Kind::whiteout;
        marked.hides_children = marked.hides_children || entry.kind != Kind::directory;
    }
    asked_ = look_up("");
}

HiddenPaths::Directory HiddenPaths::look_up(std::string_view path) {
    Directory reached{path, &root_, root_.hides_children};
    while (!path.empty() && reached.mark != nullptr) {
        reached.mark = reached.mark->find(take_component(path));
        reached.hides_children |= reached.mark != nullptr && reached.mark->hides_children;
    }
    return reached;
}

bool HiddenPaths::hides(std::string_view path) {
    const auto [parent, name] = split_path(path);
    if (parent != asked_.path) {
        asked_ = look_up(parent);
    }
    const Mark* own = asked_.mark != nullptr ? asked_.mark->find(name) : nullptr;
    return own != nullptr ? !own->linked : asked_.hides_children;
}

}  // namespace brolga::parallax
