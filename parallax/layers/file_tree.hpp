#pragma once

#include <map>
#include <memory_resource>
#include <string_view>

#include "parallax/layers/entry.hpp"

namespace brolga::parallax {

struct Node;
/// In the bytewise order that SquashFS wants. The names belong to the `Catalog`.
using Children = std::pmr::map<std::string_view, Node>;

struct Node {
    /// Null for a directory that no archive describes. For a hard link, the file's own entry.
    Entry* entry = nullptr;
    /// Set exactly for a directory. They belong to the `FileTree`.
    Children* children = nullptr;
    /// Below `FileTree::identities`, and shared only by the names of one file.
    uint32_t identity = 0;
};

/// The image's tree, from headers alone. This is the one place where the rules for layers are kept.
class FileTree {
public:
    explicit FileTree(const ConvertLimits& limits);

    /// Lays a layer over the tree; oldest first.
    void apply(LayerRecord& layer);
    /// Adds one entry that is not a marker, replacing whatever is at its path.
    void add(Entry& entry);

    const Node& root() const { return root_; }
    uint32_t identities() const { return identities_; }

private:
    enum class Walk { literal, follow, create };
    struct Place {
        Node* node = nullptr;
        bool through_link = false;
    };

    Place find_directory(std::string_view path, Walk walk);
    const Node* find(std::string_view path);
    void add_hard_link(const Entry& entry, const Node* removed_target);
    Node& slot(std::string_view path);
    void make_directory(Node& node);
    uint32_t new_identity();

    ConvertLimits limits_;
    /// Holds every node, and frees them all at once, without a walk.
    std::pmr::monotonic_buffer_resource arena_;
    Node root_;
    uint32_t identities_ = 0;
    uint64_t link_steps_ = 0;
    /// Where the last entry went, since the next is usually beside it.
    std::string_view last_parent_path_;
    Place last_parent_;
};

}  // namespace brolga::parallax
