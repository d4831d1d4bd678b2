#pragma once

#include <algorithm>
#include <set>

#include "tests/unit/parallax/convert/fixture.hpp"

namespace brolga::parallax::convert_test {

/// Unpacks layers oldest first into a flat map, in the plainest way, and makes up layers that fit.
class Model {
public:
    explicit Model(unsigned seed) : random_(seed) {}

    Members add_random_layer() {
        Members markers;
        for (size_t count = random_() % 3; count > 0; --count) {
            const std::string path = random_path();
            if (random_() % 3 == 0 && paths_.contains(path) && paths_[path]->type == '5') {
                markers.push_back(file(path + "/.wh..wh..opq"));
                remove_below(path);
                break;
            }
            markers.push_back(file(std::string(path).insert(path.size() - 1, ".wh.")));
            remove_below(path);
            paths_.erase(path);
        }
        Members members;
        for (size_t count = random_() % 12; count > 0; --count) {
            members.push_back(random_member());
            unpack(members.back());
        }
        // An opaque marker also makes its directory, so only a whiteout may stand anywhere.
        for (const Member& marker : markers) {
            const bool first = marker.path.ends_with("opq");
            members.insert(members.begin() + (first ? 0 : random_() % (members.size() + 1)),
                           marker);
        }
        return members;
    }

    void check(Contents image) const {
        image.listing.erase(".brolga-image.json");
        image.inodes.erase(".brolga-image.json");
        REQUIRE(image.listing.size() == paths_.size());
        std::map<const Member*, uint64_t> inodes;
        for (const auto& [path, member] : paths_) {
            INFO(path);
            const std::string wanted = member->type == '5'   ? "/"
                                       : member->type == '2' ? "-> " + member->text
                                                             : member->text;
            REQUIRE((image.listing.at(path) == wanted));
            REQUIRE(image.mode(path) == member->mode);
            REQUIRE(image.headers.at(path).mtime == member->mtime);
            REQUIRE(inodes.try_emplace(member.get(), image.inodes.at(path)).first->second ==
                    image.inodes.at(path));
        }
        std::set<uint64_t> distinct;
        for (const auto& [path, inode] : image.inodes) {
            distinct.insert(inode);
        }
        REQUIRE(distinct.size() == inodes.size() + 1);
    }

private:
    std::string random_path() {
        std::string path(1, static_cast<char>('a' + random_() % 3));
        for (size_t depth = random_() % 3; depth > 0; --depth) {
            path += {'/', static_cast<char>('a' + random_() % 3)};
        }
        return path;
    }

    Member random_member() {
        Member member = file(random_path());
        const size_t choice = random_() % 10;
        const std::string other = random_path();
        if (choice < 2) {
            member = directory(member.path, 0700 + random_() % 64);
        } else if (choice < 3) {
            // Links lead into "t", which holds no link, so that there is never a loop.
            member = soft_link(member.path, "/t/" + other.substr(0, 1));
            member.type = is_through_link(member.path) ? '0' : '2';
        } else if (choice < 7 && paths_.contains(other) && paths_[other]->type == '0') {
            member = hard_link(member.path, other);
        } else {
            constexpr std::array<size_t, 7> sizes{0, 1, 3000, 4095, 4096, 4097, 13000};
            member.text = noise(sizes[random_() % sizes.size()], random_() % 20, 1 + random_() % 3);
        }
        member.mtime = random_();
        return member;
    }

    bool is_through_link(const std::string& path) const {
        return std::any_of(paths_.begin(), paths_.end(), [&](const auto& each) {
            return each.second->type == '2' && path.starts_with(each.first + "/");
        });
    }

    void remove_below(const std::string& path) {
        std::erase_if(paths_, [&](const auto& each) { return each.first.starts_with(path + "/"); });
    }

    /// Makes the parents of `path`, and gives it without links.
    std::string make_parents(const std::string& path) {
        for (size_t slash = path.find('/'); slash != std::string::npos;
             slash = path.find('/', slash + 1)) {
            auto& parent = paths_[path.substr(0, slash)];
            if (parent && parent->type == '2') {
                return make_parents(parent->text.substr(1) + path.substr(slash));
            }
            if (!parent || parent->type != '5') {
                parent = std::make_shared<Member>(Member{'5', "", "", 0755, 0});
            }
        }
        return path;
    }

    void unpack(const Member& member) {
        const auto value =
            member.type == '1' ? paths_.at(member.text) : std::make_shared<Member>(member);
        const std::string path = make_parents(member.path);
        if (member.type != '5') {
            remove_below(path);
        }
        paths_[path] = value;
    }

    std::mt19937 random_;
    std::map<std::string, std::shared_ptr<Member>> paths_;
};

}  // namespace brolga::parallax::convert_test
