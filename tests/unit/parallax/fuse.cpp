#include <sqfs/inode.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "parallax/fuse/filesystem.hpp"
#include "tests/unit/parallax/convert/fixture.hpp"

using namespace brolga;
using namespace brolga::parallax;
using namespace brolga::parallax::convert_test;

namespace {

/// Plays the kernel's part.
class Client {
public:
    explicit Client(const std::string& path, size_t budget = 1 << 20)
        : volume_(path, 0), filesystem_(volume_, budget, 2) {}

    template <typename Request>
    std::string ask(uint32_t opcode, uint64_t node, const Request& request) {
        return send(opcode, node, {reinterpret_cast<const char*>(&request), sizeof request});
    }

    fuse_entry_out look_up(uint64_t directory, const std::string& name) {
        fuse_entry_out entry{};
        send(FUSE_LOOKUP, directory, name + '\0')
            .copy(reinterpret_cast<char*>(&entry), sizeof entry);
        return entry;
    }

    std::string read(uint64_t node, uint64_t offset, uint32_t size) {
        return ask(FUSE_READ, node, fuse_read_in{.offset = offset, .size = size});
    }

    /// Gives up at a depth and a size that only a damaged image reaches.
    void walk(uint64_t directory, const std::string& path, Listing& found) {
        for (const std::string& name : names(directory)) {
            const fuse_entry_out entry = look_up(directory, name);
            if (entry.nodeid == 0 || found.size() > 1000) {
                continue;
            }
            ask(FUSE_LISTXATTR, entry.nodeid, fuse_getxattr_in{.size = 4096});
            std::string& content = found[path + name];
            if (S_ISDIR(entry.attr.mode)) {
                content = "/";
                walk(entry.nodeid, path + name + "/", found);
            } else if (S_ISLNK(entry.attr.mode)) {
                content = "-> " + send(FUSE_READLINK, entry.nodeid, "");
            } else if (S_ISREG(entry.attr.mode)) {
                content = read(entry.nodeid, 0, fuse::max_read_size);
            }
        }
    }

private:
    std::string send(uint32_t opcode, uint64_t node, std::string_view body) {
        std::string reply;
        int answers = 0;
        filesystem_.handle({.opcode = opcode, .nodeid = node}, body, room_,
                           [&](int, std::span<const std::string_view> parts) {
                               ++answers;
                               for (const std::string_view part : parts) {
                                   reply += part;
                               }
                           });
        REQUIRE(answers == 1);
        return reply;
    }

    /// In many small pieces.
    std::vector<std::string> names(uint64_t directory) {
        std::vector<std::string> result;
        for (fuse_read_in request{.offset = 2, .size = 512};;) {
            const std::string reply = ask(FUSE_READDIRPLUS, directory, request);
            if (reply.empty()) {
                return result;
            }
            for (size_t at = 0; at < reply.size();) {
                const auto* entry = reinterpret_cast<const fuse_direntplus*>(&reply[at]);
                result.push_back(
                    reply.substr(at + FUSE_NAME_OFFSET_DIRENTPLUS, entry->dirent.namelen));
                request.offset = entry->dirent.off;
                at += FUSE_DIRENTPLUS_SIZE(entry);
            }
        }
    }

    fuse::Volume volume_;
    fuse::Filesystem filesystem_;
    std::vector<char> room_ = std::vector<char>(fuse::max_read_size);
};

/// Blocks that are compressed, stored as they are and left out, then a short one.
std::string mixed() {
    return noise(100'000, 1, 7) + noise(20'000, 2) + std::string(20'000, '\0') + noise(9000, 3, 7);
}

Members sample() {
    Members members{file("mixed", mixed()), file("empty"), soft_link("d/soft", "../mixed"),
                    hard_link("d/e/hard", "mixed")};
    for (unsigned number = 0; number < 20; ++number) {
        members.push_back(file(fmt::format("d/file{}", number), noise(number * 50, number, 7)));
    }
    return members;
}

}  // namespace

TEST_CASE("the FUSE server gives any range of a file, whatever its cache can hold") {
    const Converted image(request_of({sample()}));
    Client client(image.path, GENERATE(0, 16 << 10, 1 << 20));
    const std::string data = mixed();
    const uint64_t node = client.look_up(FUSE_ROOT_ID, "mixed").nodeid;
    for (uint64_t offset = 0; offset < 2 * data.size(); offset += 3000) {
        REQUIRE(client.read(node, offset % data.size(), 3000) ==
                data.substr(offset % data.size(), 3000));
    }
    std::mt19937 dice(1);
    for (int round = 0; round < 500; ++round) {
        const uint64_t offset = dice() % (data.size() + 1);
        const uint32_t size = dice() % 30'000;
        REQUIRE(client.read(node, offset, size) == data.substr(offset, size));
    }
    CHECK(client.read(node, UINT64_MAX, 10).empty());
}

TEST_CASE("the FUSE server gives a thin image from all three of its files") {
    const Converted flat(request_of({sample()}));
    ConvertRequest request = request_of({{file("d/.wh.file3"), file("middle", noise(9000, 1, 7))}});
    request.base = flat.as_base(1);
    const Converted middle(request);
    request.base = middle.as_base(2, request.base);
    request.layers = {layer_of({file("d/file4", "replaced"), hard_link("again", "middle")})};
    const Converted top(request);
    Listing found;
    Client(top.path).walk(FUSE_ROOT_ID, "", found);
    CHECK((found == top.contents().listing));
    CHECK((found.at("mixed") == mixed() && found.at("again") == noise(9000, 1, 7)));
}

TEST_CASE("the FUSE server lets the kernel remember that a name is missing") {
    const Converted image(request_of({sample()}));
    const fuse_entry_out entry = Client(image.path).look_up(FUSE_ROOT_ID, "mixe");
    CHECK(entry.nodeid == 0);
    CHECK(entry.entry_valid > 0);
}

TEST_CASE("the FUSE server refuses a file that starts beyond the image's end") {
    const TemporaryDirectory folder;
    const std::string path = folder.path() + "/plain.sqsh";
    write_file(folder.path() + "/mixed", mixed());
    output_of({"mksquashfs", folder.path() + "/mixed", path, "-b", "4096", "-noI"});
    std::string image = read_file(path, SIZE_MAX);
    // With its holes, the file has an extended inode. It is the first, after the block's header.
    const size_t field = fuse::Volume(path, 0).super().inode_table_start + 2 + sizeof(sqfs_inode_t);
    image.replace(field, 8, 8, '\xff');
    write_file(path, image);
    Client client(path);
    CHECK_THROWS_WITH(client.read(client.look_up(FUSE_ROOT_ID, "mixed").nodeid, 0, 1),
                      Catch::Contains("starts beyond its end"));
}

TEST_CASE("the FUSE server meets any damage with an error") {
    // With plain tables, a changed byte reaches the parsers instead of stopping the decompressor.
    const Converted converted(request_of({sample()}));
    const std::string tree = converted.folder.path() + "/tree";
    const std::string path = converted.folder.path() + "/plain.sqsh";
    output_of({"unsquashfs", "-d", tree, converted.path});
    for (const char* name : {"/mixed", "/d", "/d/file3"}) {
        setxattr((tree + name).c_str(), "user.long", mixed().data(), 40, 0);
    }
    output_of({"mksquashfs", tree, path, "-b", "4096", "-comp", "zstd", "-noI", "-noX", "-nopad",
               "-mkfs-time", "0", "-all-time", "0", "-all-root"});
    const std::string whole = read_file(path, SIZE_MAX);
    Listing expected;
    Client(path).walk(FUSE_ROOT_ID, "", expected);
    REQUIRE(expected == converted.contents().listing);

    const uint64_t tables = fuse::Volume(path, 0).super().inode_table_start;
    std::mt19937 dice(1);
    int refused = 0;
    for (int round = 0; round < 1000; ++round) {
        std::string damaged = whole;
        const std::array<size_t, 3> places{dice() % sizeof(sqfs_super_t), dice() % tables,
                                           tables + dice() % (whole.size() - tables)};
        damaged[places[std::min(round % 10, 2)]] = static_cast<char>(dice() % 2 ? dice() : 0xff);
        write_file(path, damaged);
        try {
            Listing found;
            Client(path).walk(FUSE_ROOT_ID, "", found);
        } catch (const Error&) {
            ++refused;
        }
    }
    CHECK(refused > 100);
}
