#include "parallax/fuse/shelf.hpp"

#include <algorithm>

namespace brolga::parallax::fuse {

using namespace std::chrono_literals;

namespace {

/// With a number, since a server must agree with the one that began the connection.
constexpr const char* take_word = "take-1";
constexpr const char* mount_word = "mount-1";
constexpr size_t most_mounts = 4;
constexpr size_t most_commands = 32;
constexpr auto answer_limit = 1s;

std::optional<IdleMount> as_mount(wire::Message message) {
    const wire::Words& words = message.words;
    if (words.size() < 2 || words[0] != mount_word || message.fds.size() != 2) {
        return std::nullopt;
    }
    return IdleMount{.key = words[1],
                     .commands = {words.begin() + 2, words.end()},
                     .device = std::move(message.fds[0]),
                     .tree = std::move(message.fds[1])};
}

}  // namespace

void Shelf::answer(int connection) {
    auto message = wire::receive(connection, Deadline::after(answer_limit));
    if (!message) {
        return;
    }
    if (message->words.size() == 2 && message->words[0] == take_word) {
        const auto found = std::ranges::find(mounts_, message->words[1], &IdleMount::key);
        if (found != mounts_.end()) {
            put_on_shelf(connection, *found);
            mounts_.erase(found);
        }
    } else if (auto mount = as_mount(std::move(*message))) {
        mounts_.push_front(std::move(*mount));
        mounts_.resize(std::min(mounts_.size(), most_mounts));
    }
}

std::optional<IdleMount> take_from_shelf(int connection, const std::string& key) {
    auto mount = wire::send(connection, {take_word, key})
                     ? receive_mount(connection, Deadline::after(answer_limit))
                     : std::nullopt;
    return mount && mount->key == key ? std::move(mount) : std::nullopt;
}

void put_on_shelf(int connection, const IdleMount& mount) {
    wire::Words words{mount_word, mount.key};
    const auto& commands = mount.commands;
    words.insert(words.end(),
                 commands.end() - std::min<ptrdiff_t>(std::ssize(commands), most_commands),
                 commands.end());
    wire::send(connection, words, {mount.device.get(), mount.tree.get()});
}

std::optional<IdleMount> receive_mount(int connection, Deadline deadline) {
    auto message = wire::receive(connection, deadline);
    return message ? as_mount(std::move(*message)) : std::nullopt;
}

}  // namespace brolga::parallax::fuse
