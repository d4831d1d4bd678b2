#include "parallax/trust/attestation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/common/json_walk.hpp"

namespace brolga::parallax {

namespace {

using Kind = JsonValue::Kind;
using Path = std::span<const std::string>;

constexpr size_t max_envelope_signatures = 16;
constexpr size_t max_subjects = 1000;

/// "*" stands for any position in an array.
bool is_at(Path path, std::initializer_list<std::string_view> wanted) {
    return std::equal(path.begin(), path.end(), wanted.begin(), wanted.end(),
                      [](const std::string& key, std::string_view pattern) {
                          return pattern == "*" ? key.starts_with('[') : key == pattern;
                      });
}

/// DSSE allows both alphabets.
std::string decoded(std::string_view encoded) {
    std::string text(encoded);
    std::replace(text.begin(), text.end(), '-', '+');
    std::replace(text.begin(), text.end(), '_', '/');
    auto data = base64_decode(text);
    if (!data) {
        throw Error("its envelope holds something that is not base64");
    }
    return std::move(*data);
}

}  // namespace

std::string Envelope::signed_bytes() const {
    return fmt::format("DSSEv1 {} {} {} {}", statement_type.size(), statement_type,
                       statement.size(), statement);
}

Envelope parse_envelope(std::string_view text) {
    Envelope envelope;
    std::string type;
    walk_json(text, "its envelope", RepeatedKeys::allow, [&](const JsonValue& value) {
        if (is_at(value.path, {"messageSignature"})) {
            throw Error("it is a bundle for a file (\"messageSignature\"), not for an image");
        }
        if (value.kind != Kind::string || value.path.empty()) {
            return;
        }
        const Path path = Path(value.path).subspan(value.path[0] == "dsseEnvelope" ? 1 : 0);
        if (is_at(path, {"payloadType"})) {
            type = value.text;
        } else if (is_at(path, {"payload"})) {
            envelope.statement = decoded(value.text);
        } else if (is_at(path, {"signatures", "*", "sig"})) {
            if (envelope.signatures.size() == max_envelope_signatures) {
                throw Error("its envelope has more than the limit of 16 signatures");
            }
            envelope.signatures.push_back(decoded(value.text));
        }
    });
    if (type != statement_type || envelope.statement.empty()) {
        throw Error("it is not an envelope around an in-toto statement");
    }
    return envelope;
}

const Statement::Subject* Statement::about(const std::string& digest) const {
    const auto found = std::find_if(subjects.begin(), subjects.end(),
                                    [&](const Subject& each) { return each.digest == digest; });
    return found == subjects.end() ? nullptr : &*found;
}

Statement parse_statement(std::string_view text) {
    Statement statement;
    Statement::Subject subject;
    walk_json(text, "its statement", RepeatedKeys::allow, [&](const JsonValue& value) {
        const bool is_string = value.kind == Kind::string;
        if (is_string && is_at(value.path, {"predicateType"})) {
            statement.predicate_type = value.text;
        } else if (is_at(value.path, {"predicate"})) {
            statement.predicate = value.text;
        } else if (is_string && is_at(value.path, {"subject", "*", "name"})) {
            subject.name = value.text;
        } else if (is_string && is_at(value.path, {"subject", "*", "digest", "sha256"})) {
            subject.digest = fmt::format("sha256:{}", value.text);
        } else if (is_at(value.path, {"subject", "*"})) {
            if (statement.subjects.size() == max_subjects) {
                throw Error("its statement has more than the limit of 1000 subjects");
            }
            statement.subjects.push_back(std::exchange(subject, {}));
        }
    });
    if (statement.predicate_type.empty()) {
        throw Error("it is not an in-toto statement");
    }
    return statement;
}

}  // namespace brolga::parallax
