#pragma once

#include <map>
#include <memory_resource>
#include <string_view>

#include "parallax/layers/entry.hpp"

namespace brolga::parallax {

/// What newer layers do to the paths of older ones, so that hidden data need not be compressed. It
/// only guesses at the rules that `FileTree` keeps: a wrong answer costs time or space.
class HiddenPaths {
public:
    explicit HiddenPaths(const ConvertLimits& limits) : limits_(limits) {}

    /// Newest first, each once all its headers are known.
    void add(const LayerRecord& layer);
    /// True if the data of a file at `path`, in a layer older than all those added, looks unwanted.
    /// The path's text must last.
    bool hides(std::string_view path);

private:
    struct Mark;
    using Marks = std::pmr::map<std::string_view, Mark>;
    struct Mark {
        /// In the arena; null until there is one.
        Marks* children = nullptr;
        /// The last layer, counted from 1, with an entry of exactly this path.
        uint32_t layer = 0;
        /// That entry is a whiteout.
        bool removed = false;
        bool hides_children = false;
        /// A newer layer has a hard link to whatever older layers put here.
        bool linked = false;

        Mark* find(std::string_view name) const;
    };
    /// The last one that was walked to, since the next path is usually in it too.
    struct Directory {
        std::string_view path;
        Mark* mark = nullptr;
        /// By a mark on it or above it.
        bool hides_children = false;
    };

    Mark& mark(std::string_view path);
    Mark& child(Mark& parent, std::string_view name);
    Directory look_up(std::string_view path);

    ConvertLimits limits_;
    std::pmr::monotonic_buffer_resource arena_;
    Mark root_;
    Directory marked_{.mark = &root_};
    Directory asked_;
    uint32_t layers_ = 0;
    uint64_t marks_ = 0;
};

}  // namespace brolga::parallax
