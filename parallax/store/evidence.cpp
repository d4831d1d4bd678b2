#include "parallax/store/evidence.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/json.hpp"
#include "parallax/common/sha256.hpp"

namespace brolga::parallax {

namespace {

constexpr const char* sbom_list = "sboms.json";
constexpr size_t max_file_bytes = 32 << 20;

std::string dumped(const Json& root) {
    return root.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string file_of(const Sbom& sbom) {
    return digest_hex(sbom.digest) + ".sbom";
}

std::string file_of(const Verification& verification) {
    return digest_hex(sha256_digest(verification.name)) + ".signed";
}

bool lists(const Sboms& sboms, const std::string& file) {
    return std::any_of(sboms.list.begin(), sboms.list.end(),
                       [&](const Sbom& each) { return file_of(each) == file; });
}

/// What `read` throws, or nothing.
std::string fault_of(const std::function<void()>& read) {
    try {
        read();
        return {};
    } catch (const Error& error) {
        return error.what();
    }
}

}  // namespace

std::string to_json(const Verification& verification) {
    Json signatures = Json::array();
    for (const auto& [signature, signer, fingerprint, identity] : verification.signatures) {
        signatures.push_back({{"format", signature.format},
                              {"subject", signature.subject},
                              {"content", base64_encode(signature.content)},
                              {"detached", signature.detached},
                              {"signer", signer},
                              {"fingerprint", fingerprint},
                              {"identity", identity}});
    }
    return dumped({{"name", verification.name},
                   {"signatures", signatures},
                   {"checksum", sha256_digest(dumped(signatures))}});
}

Verification parse_verification(std::string_view text, const std::string& path) {
    return read_json(text, quote(path), [&](const Json& root) {
        if (root.at("checksum") != sha256_digest(dumped(root.at("signatures")))) {
            throw Error(quote(path) + " does not match its checksum");
        }
        Verification verification{root.at("name")};
        for (const Json& entry : root.at("signatures")) {
            verification.signatures.push_back(
                {{entry.at("format"), entry.at("subject"),
                  base64_decode(text_of(entry, "content")).value_or(""), entry.at("detached")},
                 entry.at("signer"),
                 entry.at("fingerprint"),
                 entry.at("identity")});
        }
        return verification;
    });
}

Evidence::Evidence(Store store, const std::string& digest)
    : store_(std::move(store)), directory_(Store::image_directory(digest)) {}

std::vector<std::string> Evidence::files(std::string_view suffix) const {
    std::vector<std::string> names = list_directory(path(""));
    std::erase_if(names, [&](const std::string& name) { return !name.ends_with(suffix); });
    return names;
}

void Evidence::write_if_changed(const std::string& name, const std::string& text) const {
    const auto status = status_of(path(name));
    if (!status || static_cast<size_t>(status->st_size) != text.size() ||
        read_file_if_exists(path(name), text.size()) != text) {
        store_.write(directory_, name, text);
    }
}

void Evidence::save(const Verification& verification) const {
    if (!verification.signatures.empty()) {
        write_if_changed(file_of(verification), to_json(verification));
    }
}

Verification Evidence::read_verification(const std::string& file) const {
    Verification verification =
        parse_verification(read_file(path(file), max_file_bytes), path(file));
    if (file_of(verification) != file) {
        throw Error(quote(path(file)) + " is damaged");
    }
    return verification;
}

std::vector<Verification> Evidence::verifications(std::vector<std::string>& problems) const {
    std::vector<Verification> all;
    for (const std::string& file : files(".signed")) {
        if (auto fault = fault_of([&] { all.push_back(read_verification(file)); });
            !fault.empty()) {
            problems.push_back(std::move(fault));
        }
    }
    return all;
}

void Evidence::save(const Sboms& found) const {
    Sboms old;
    const bool was_damaged = !fault_of([&] { old = sboms(); }).empty();
    Json list = Json::array();
    const auto add = [&](const Sbom& sbom) {
        list.push_back({{"digest", sbom.digest},
                        {"size", sbom.size},
                        {"format", sbom.format},
                        {"found_in", sbom.found_in}});
    };
    for (const Sbom& sbom : found.list) {
        write_if_changed(file_of(sbom), sbom.document);
        add(sbom);
    }
    for (const Sbom& sbom : old.list) {
        if (list.size() < max_sboms && !lists(found, file_of(sbom))) {
            add(sbom);
        }
    }
    if (!list.empty() || !found.problems.empty() || !old.problems.empty() || was_damaged) {
        write_if_changed(sbom_list, dumped({{"sboms", list}, {"problems", found.problems}}));
    }
}

Sboms Evidence::sboms() const {
    const std::string file = path(sbom_list);
    const auto text = read_file_if_exists(file, max_file_bytes);
    return !text ? Sboms{} : read_json(*text, quote(file), [&](const Json& root) {
        Sboms sboms{.problems = root.at("problems")};
        for (const Json& entry : root.at("sboms")) {
            sboms.list.push_back(
                {entry.at("format"), entry.at("found_in"), entry.at("digest"), entry.at("size")});
            if (!is_sha256_digest(sboms.list.back().digest)) {
                throw Error(quote(file) + " is damaged");
            }
        }
        return sboms;
    });
}

std::string Evidence::document(const Sbom& sbom) const {
    const std::string file = path(file_of(sbom));
    std::string text = read_file(file, max_sbom_bytes);
    if (sha256_digest(text) != sbom.digest) {
        throw Error(quote(file) + " does not match its digest", "pull the image again");
    }
    return text;
}

std::string Evidence::problem() const {
    std::vector<std::string> problems;
    verifications(problems);
    return !problems.empty() ? problems[0] : fault_of([&] {
        for (const Sbom& sbom : sboms().list) {
            document(sbom);
        }
    });
}

void Evidence::remove_damaged() const {
    for (const std::string& file : files(".signed")) {
        if (!fault_of([&] { read_verification(file); }).empty()) {
            remove_file(path(file));
        }
    }
    Sboms intact;
    fault_of([&] { intact = sboms(); });
    std::erase_if(intact.list, [&](Sbom& sbom) {
        return !fault_of([&] { sbom.document = document(sbom); }).empty();
    });
    remove_file(path(sbom_list));
    save(intact);
}

std::vector<std::string> Evidence::strays() const {
    std::vector<std::string> names = files(".sbom");
    Sboms listed;
    // Without the list, the documents are all that is left for an audit.
    if (names.empty() || !fault_of([&] { listed = sboms(); }).empty()) {
        return {};
    }
    std::erase_if(names, [&](const std::string& name) { return lists(listed, name); });
    return names;
}

}  // namespace brolga::parallax
