#include "parallax/layers/file_tree.hpp"

#include <fmt/core.h>

#include <vector>

#include "parallax/common/errors.hpp"

namespace brolga::parallax {

namespace {

/// The kernel's own limit for one lookup.
constexpr int max_link_hops = 40;
/// Of link targets followed in all, so that chains of long links cannot hold up an import.
constexpr uint64_t max_link_steps = uint64_t{1} << 28;

bool is_symlink(const Node& node) {
    return node.entry != nullptr && node.entry->kind == Kind::symlink;
}

}  // namespace

FileTree::FileTree(const ConvertLimits& limits) : limits_(limits) {
    make_directory(root_);
}

uint32_t FileTree::new_identity() {
    // Directories that no archive lists cost memory too.
    check_entry_count(identities_, limits_);
    return identities_++;
}

void FileTree::make_directory(Node& node) {
    auto* children = std::pmr::polymorphic_allocator<>(&arena_).new_object<Children>();
    node = {nullptr, children, new_identity()};
}

FileTree::Place FileTree::find_directory(std::string_view path, Walk walk) {
    std::vector<Node*> trail{&root_};
    std::vector<std::string_view> pending{path};
    int hops = 0;
    while (!pending.empty()) {
        const std::string_view name = take_component(pending.back());
        if (pending.back().empty()) {
            pending.pop_back();
        }
        if (name.empty() || name == ".") {
            continue;
        }
        if (name == "..") {
            trail.pop_back();
            if (trail.empty()) {
                throw BadInput(fmt::format("{} passes through a link that leads out of the image",
                                           shown_path(path)));
            }
            continue;
        }
        Children& children = *trail.back()->children;
        if (walk != Walk::create && !children.contains(name)) {
            return {};
        }
        Node& node = children[name];
        if (is_symlink(node) && walk != Walk::literal) {
            const std::string_view target = node.entry->link();
            link_steps_ += target.size();
            if (++hops > max_link_hops || link_steps_ > max_link_steps) {
                throw BadInput(
                    fmt::format("{} passes through too many symbolic links", shown_path(path)));
            }
            trail.resize(target.starts_with('/') ? 1 : trail.size());
            pending.push_back(target);
            continue;
        }
        if (!node.children) {
            if (walk != Walk::create) {
                return {};
            }
            if (trail.size() > max_depth || name.size() > max_name_length) {
                throw BadInput(
                    fmt::format("links take {} past the limit of {} levels or {} bytes "
                                "in a name",
                                shown_path(path), max_depth, max_name_length));
            }
            make_directory(node);
        }
        trail.push_back(&node);
    }
    return {trail.back(), hops > 0};
}

const Node* FileTree::find(std::string_view path) {
    const auto [parent, name] = split_path(path);
    const Node* directory = find_directory(parent, Walk::follow).node;
    if (directory == nullptr) {
        return nullptr;
    }
    const auto found = directory->children->find(name);
    return found == directory->children->end() ? nullptr : &found->second;
}

Node& FileTree::slot(std::string_view path) {
    const auto [parent, name] = split_path(path);
    // An entry that was placed through a link may have replaced that very link.
    if (last_parent_.node == nullptr || last_parent_.through_link || parent != last_parent_path_) {
        last_parent_ = find_directory(parent, Walk::create);
        last_parent_path_ = parent;
    }
    Children& children = *last_parent_.node->children;
    return children.try_emplace(children.end(), name)->second;
}

void FileTree::add(Entry& entry) {
    if (entry.kind == Kind::hard_link) {
        add_hard_link(entry, nullptr);
    } else if (entry.kind == Kind::directory) {
        Node& node = entry.path().empty() ? root_ : slot(entry.path());
        if (!node.children) {
            make_directory(node);
        }
        node.entry = &entry;
    } else {
        slot(entry.path()) = {&entry, nullptr, new_identity()};
    }
}

void FileTree::add_hard_link(const Entry& entry, const Node* removed_target) {
    const Node* target = find(entry.link());
    target = target != nullptr ? target : removed_target;
    if (target == nullptr || target->children) {
        throw BadInput(fmt::format("{} is a hard link to {}, which is not a file in the image",
                                   shown_path(entry.path()), shown_path(entry.link())));
    }
    const Node link = *target;
    slot(entry.path()) = link;
}

void FileTree::apply(LayerRecord& layer) {
    // A layer may link to an older file and also remove that file's old name.
    std::map<const Entry*, Node> older_targets;
    for (const Entry& entry : layer.entries) {
        const auto [parent, name] = split_path(entry.link());
        const Node* directory =
            entry.kind == Kind::hard_link ? find_directory(parent, Walk::literal).node : nullptr;
        if (directory != nullptr && directory->children->contains(name)) {
            const Node& target = directory->children->at(name);
            if (!target.children) {
                older_targets[&entry] = target;
            }
        }
    }

    // Markers act on older layers only, wherever they stand. They never follow a link: a layer that
    // turns the link "lib" into an opaque directory must not empty "usr/lib".
    for (const Entry& entry : layer.entries) {
        if (entry.kind == Kind::whiteout) {
            const auto [parent, name] = split_path(entry.path());
            if (Node* directory = find_directory(parent, Walk::literal).node) {
                directory->children->erase(name);
            }
        } else if (entry.kind == Kind::opaque) {
            if (Node* directory = find_directory(entry.path(), Walk::literal).node) {
                directory->children->clear();
            }
        }
    }

    last_parent_ = {};
    for (Entry& entry : layer.entries) {
        if (entry.kind == Kind::hard_link) {
            const auto older = older_targets.find(&entry);
            add_hard_link(entry, older == older_targets.end() ? nullptr : &older->second);
        } else if (entry.kind == Kind::opaque) {
            find_directory(entry.path(), Walk::create);
        } else if (entry.kind != Kind::whiteout) {
            add(entry);
        }
    }
    // AUFS kept hard links' targets in a directory of such a name.
    Children& top = *root_.children;
    top.erase(top.lower_bound(".wh."), top.lower_bound(".wh/"));
    last_parent_ = {};
}

}  // namespace brolga::parallax
