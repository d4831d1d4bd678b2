#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallax/store/store.hpp"
#include "parallax/trust/sbom.hpp"
#include "parallax/trust/signature.hpp"

// The signatures and SBOMs that a store keeps beside an image. See docs/internals/storage.md.
namespace brolga::parallax {

/// The signatures with which an image passed a policy, when it was asked for by one name.
struct Verification {
    std::string name;
    std::vector<AcceptedSignature> signatures;
};

std::string to_json(const Verification& verification);
Verification parse_verification(std::string_view text, const std::string& path);

/// The files of one image. Readers throw if they meet a damaged one.
class Evidence {
public:
    Evidence(Store store, const std::string& digest);

    /// Each name has its own file, so that two importers never rewrite one. With no signatures,
    /// nothing is written.
    void save(const Verification& verification) const;
    /// A damaged one is passed over, and adds to `problems`.
    std::vector<Verification> verifications(std::vector<std::string>& problems) const;

    /// Puts them before those that are there already. The caller has the image's lease.
    void save(const Sboms& sboms) const;
    /// Without their documents.
    Sboms sboms() const;
    std::string document(const Sbom& sbom) const;

    /// Reads them all. Gives what is wrong, or nothing.
    std::string problem() const;
    /// Removes what is damaged, for a repair.
    void remove_damaged() const;
    /// The names of documents that no list mentions, as a crash can leave.
    std::vector<std::string> strays() const;

private:
    std::string path(const std::string& name) const { return store_.path(directory_ + "/" + name); }
    std::vector<std::string> files(std::string_view suffix) const;
    Verification read_verification(const std::string& file) const;
    void write_if_changed(const std::string& name, const std::string& text) const;

    Store store_;
    std::string directory_;
};

}  // namespace brolga::parallax
