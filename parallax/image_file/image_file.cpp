#include "parallax/image_file/image_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/image_file/foreign_config.hpp"
#include "parallax/image_file/reference_file.hpp"
#include "parallax/sarus/sarus_store.hpp"

namespace brolga::parallax {

namespace {

constexpr const char* what_works =
    "an image file is a SquashFS (.sqsh) or an Apptainer .sif; for an archive of an image, put "
    "oci-archive: or docker-archive: before its path";

/// The layout of a SIF file, whose integers are little-endian and unaligned.
namespace sif {

constexpr size_t header_size = 128, magic_at = 32, count_at = 88, table_at = 96;
constexpr std::string_view magic("SIF_MAGIC\0", 10);
constexpr size_t descriptor_size = 585, type_at = 0, used_at = 4, offset_at = 17, size_at = 25,
                 name_at = 73, filesystem_at = 201, role_at = 205;
constexpr uint64_t partition = 0x4004, json = 0x4006, sbom = 0x4009, oci_index = 0x400A;
constexpr uint64_t squashfs = 1, encrypted_squashfs = 5, primary_system = 2, overlay = 4;
constexpr uint64_t max_descriptors = 4096, max_json_size = 4 << 20;

}  // namespace sif

uint64_t little_endian(std::string_view bytes, size_t offset, size_t size) {
    uint64_t value = 0;
    while (size-- > 0) {
        value = value << 8 | static_cast<uint8_t>(bytes[offset + size]);
    }
    return value;
}

[[noreturn]] void refuse_reference(std::string_view text) {
    const auto fields =
        nlohmann::json::parse(text.substr(reference_file_heading.size()), nullptr, false);
    if (!fields.contains("image") || !fields["image"].is_string()) {
        throw BadInput("it is a damaged reference to an image", "pull the image again");
    }
    throw BadInput("it only stands for the image " + quote(fields["image"].get<std::string>()),
                   "name that image instead; only the apptainer command runs such a file");
}

class ImageFile {
public:
    explicit ImageFile(const std::string& path)
        : name_(quote(path)), fd_(open_file(path, O_RDONLY | O_NONBLOCK)) {
        struct stat status {};
        if (fstat(fd_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
            throw BadInput("it is not a regular file", what_works);
        }
        file_size_ = size_ = status.st_size;
        const std::string start = read(0, std::min<uint64_t>(sif::header_size, file_size_));
        if (start.size() == sif::header_size &&
            std::string_view(start).substr(sif::magic_at).starts_with(sif::magic)) {
            read_sif(start);
        } else if (start.starts_with(reference_file_heading)) {
            refuse_reference(read(0, std::min<uint64_t>(reference_file_size_limit, file_size_)));
        } else if (!start.starts_with("hsqs") && !start.starts_with(thin_magic)) {
            throw BadInput(start.empty() ? "it is empty" : "it is neither SquashFS nor SIF",
                           what_works);
        }
    }

    Image describe(const std::optional<ImageConfig>& known) const {
        SquashfsReader reader(fd_.get(), name_, offset_, size_);
        return {.offset = offset_,
                .owned_by_root = reader.is_owned_by_root(),
                .config = known ? *known : read_config(reader, oci_config_)};
    }

    const auto& sboms() const { return sboms_; }

private:
    void check_range(uint64_t offset, uint64_t size) const {
        if (offset > file_size_ || size > file_size_ - offset) {
            throw BadInput(fmt::format("it is cut short, at {} bytes", file_size_),
                           "copy it again, and check the disk quota");
        }
    }

    std::string read(uint64_t offset, uint64_t size) const {
        check_range(offset, size);
        std::string bytes(size, '\0');
        read_up_to(fd_.get(), offset, bytes.data(), size, name_);
        return bytes;
    }

    void read_sif(std::string_view header) {
        const uint64_t count = little_endian(header, sif::count_at, 8);
        if (count > sif::max_descriptors) {
            throw BadInput("its SIF header is damaged");
        }
        const std::string table =
            read(little_endian(header, sif::table_at, 8), count * sif::descriptor_size);
        std::optional<uint64_t> filesystem;
        for (size_t start = 0; start < table.size(); start += sif::descriptor_size) {
            const std::string_view descriptor = std::string_view(table).substr(start);
            const uint64_t type = little_endian(descriptor, sif::type_at, 4);
            const uint64_t offset = little_endian(descriptor, sif::offset_at, 8);
            const uint64_t size = little_endian(descriptor, sif::size_at, 8);
            if (descriptor[sif::used_at] == 0) {
                continue;
            }
            if (type == sif::oci_index) {
                throw BadInput("it is an OCI-SIF file, which has no single root filesystem",
                               "pull the image that it was made from, or build it without --oci");
            }
            if (type == sif::partition &&
                little_endian(descriptor, sif::role_at, 4) == sif::primary_system) {
                check_range(offset_ = offset, size_ = size);
                filesystem = little_endian(descriptor, sif::filesystem_at, 4);
            } else if (type == sif::partition &&
                       little_endian(descriptor, sif::role_at, 4) == sif::overlay) {
                log::warn(name_ +
                          " has an overlay partition, whose files Brolga leaves out; to keep "
                          "them, copy them into a new SIF file");
            } else if (type == sif::json && size <= sif::max_json_size &&
                       descriptor.substr(sif::name_at).starts_with("oci-config.json")) {
                oci_config_ = read(offset, size);
            } else if (type == sif::sbom) {
                sboms_.emplace_back(offset, size);
            }
        }
        if (filesystem == sif::encrypted_squashfs) {
            throw BadInput("it is an encrypted SIF file", "build it without --encrypt");
        }
        if (filesystem != sif::squashfs || read(offset_, 4) != "hsqs") {
            throw BadInput("it is a SIF file without a SquashFS root partition");
        }
    }

    std::string name_;
    Fd fd_;
    uint64_t file_size_ = 0;
    /// Of the SquashFS.
    uint64_t offset_ = 0;
    uint64_t size_ = 0;
    std::string oci_config_;
    std::vector<std::pair<uint64_t, uint64_t>> sboms_;
};

}  // namespace

std::vector<std::pair<uint64_t, uint64_t>> sif_sboms(const std::string& path) {
    return ImageFile(path).sboms();
}

Image open_image_file(const std::string& path, std::optional<ImageConfig> config) {
    try {
        if (const auto beside = config ? std::nullopt : sarus::config_of_file(path)) {
            config = parse_image_config(*beside);
        }
        Image image = ImageFile(path).describe(config);
        image.name = path;
        image.path = std::filesystem::absolute(path);
        return image;
    } catch (const SystemError&) {
        throw;
    } catch (const Error& fault) {
        throw Error(fmt::format("cannot use {} as an image: {}", quote(path), fault.what()),
                    fault.hint());
    }
}

}  // namespace brolga::parallax
