#include <catch2/catch.hpp>

#include <filesystem>
#include <functional>
#include <random>

#include "base/fd.hpp"
#include "parallax/common/base64.hpp"
#include "parallax/registry/credentials.hpp"
#include "parallax/source/artifact.hpp"
#include "parallax/store/evidence.hpp"
#include "parallax/trust/attestation.hpp"
#include "parallax/trust/lookaside.hpp"

namespace brolga::parallax {
namespace {

using Catch::Contains;
using List = std::vector<std::string>;

const std::string fixtures = "tests/fixtures/cosign/";
const std::string image = "sha256:926799cd62f8a2ab757b0fa5c3f04a868d25fcf6b376151c8809c9bcd2ff3bac";

/// What cosign wrote, by the start of its digest.
std::string blob(const std::string& start) {
    for (const auto& entry : std::filesystem::directory_iterator(fixtures + "blobs/sha256")) {
        if (entry.path().filename().string().starts_with(start)) {
            return read_file(entry.path(), 1 << 20);
        }
    }
    throw Error("there is no fixture " + start);
}

Signature classic() {
    return {"sigstore", image, blob("d00f61"), parse_parts(blob("326be6")).at(0).signature};
}

Signature bundle(const std::string& start = "01e54b") {
    return {"bundle", image, blob(start)};
}

Identity named(const std::string& text) {
    return parse_identity(text).value();
}

void judge_one(const Signature& signature, const std::string& name = "localhost:5000/app:1") {
    const Rule rule{"the test",
                    {{Requirement::Type::sigstore,
                      {{fixtures + "cosign.pub"}},
                      {IdentityRule::Type::match_repository}}}};
    judge(rule, named(name), {{signature}});
}

/// Calls `parse` with seeded mutations of `text`, and counts those that it takes. Anything thrown
/// but an Error fails the test.
int survivors(const std::string& text, const std::function<void(const std::string&)>& parse,
              int rounds = 600) {
    const List pieces{"\"", "{",    "}",  "[",    "]", ",",  ":", " ",     "\n",
                      "-1", "null", "\\", "\xff", "/", "{}", "A", "1e999", std::string(1, '\0')};
    std::mt19937 random(8);
    parse(text);
    int count = 0;
    for (int round = 0; round < rounds; ++round) {
        std::string changed = text;
        for (size_t edits = 1 + random() % 2; edits > 0; --edits) {
            const size_t at = random() % changed.size();
            const size_t length = random() % 5;
            changed.replace(at, length, pieces[random() % pieces.size()]);
        }
        try {
            parse(changed);
            count += changed == text ? 0 : 1;
        } catch (const Error& error) {
            REQUIRE(std::string_view(error.what()).size() < 1000);
        }
    }
    return count;
}

const std::string policy_text = R"({"default": [{"type": "reject"}], "transports": {
"docker": {"*.example.org": [{"type": "insecureAcceptAnything"}],
"A.example.org/team": [{"type": "signedBy", "keyType": "GPGKeys", "keyPaths": ["/a", "/b"],
"signedIdentity": {"type": "remapIdentity", "prefix": "a.example.org", "signedPrefix": "b.org/c"}}],
"docker.io/library/ubuntu:24.04": [{"type": "sigstoreSigned", "keyData": "a2V5"}]},
"oci": {"/images": [{"type": "insecureAcceptAnything"}]}, "future": {}}})";

TEST_CASE("the narrowest scope of a policy applies") {
    const Policy policy = Policy::parse(policy_text, "p.json");
    const auto rule = [&](const std::string& name) { return policy.rule(named(name)); };
    CHECK(rule("x.y.example.org:5000/app:1").accepts_anything());
    CHECK(rule("a.example.org/teams/app:1").accepts_anything());
    CHECK(rule("a.example.org/team/app:1").requirements.at(0).keys.at(1).path == "/b");
    CHECK(rule("ubuntu:24.04").requirements.at(0).keys.at(0).data == "key");
    for (const char* name : {"example.org/app:1", "badexample.org/app:1", "ubuntu:22.04"}) {
        CHECK(rule(name).origin == "the default of p.json");
    }
}

TEST_CASE("a mistake in a policy is given with its line") {
    const auto parse = [](const std::string& requirement, const std::string& more = "") {
        Policy::parse("{\"default\": [\n" + requirement + "]" + more + "}", "p.json");
    };
    const std::string reject = R"({"type": "reject"})";
    CHECK_THROWS_WITH(parse(""), Contains("p.json:1:") && Contains("at least one entry"));
    CHECK_THROWS_WITH(parse(reject + ","), Contains("p.json:2: this is not JSON"));
    CHECK_THROWS_WITH(parse(R"({"type": "reject", "type": "insecureAcceptAnything"})"),
                      "p.json:2: the key \"type\" is given twice");
    CHECK_THROWS_WITH(parse(reject, ",\n\"transport\": {}"), "p.json:3: unknown key \"transport\"");
    CHECK_THROWS_WITH(parse(R"({"type": "sigstoreSigned", "keyPath": "/a", "keyData": "YQ=="})"),
                      Contains("p.json:2:") && Contains("exactly one of"));
    CHECK_THROWS_WITH(parse(R"({"type": "signedBy", "keyPath": "/a"})"),
                      Contains("lacks \"keyType\""));
    CHECK_THROWS_WITH(parse(reject, R"(, "transports": {"oci": {"/a/": [)" + reject + "]}}"),
                      Contains("is not a scope"));
    CHECK_THROWS_WITH(parse(std::string(100000, '[')), Contains("more than 64 levels"));
    CHECK_THROWS_WITH(Policy::parse("", "p.json"), Contains("p.json:1: this is not JSON"));
}

TEST_CASE("a remapped prefix ends at a slash") {
    const IdentityRule rule{.type = IdentityRule::Type::remap,
                            .prefix = "mirror.org/a",
                            .signed_prefix = "docker.io/library"};
    CHECK(rule.accepts(named("mirror.org/a/ubuntu:1"), named("ubuntu:1")));
    CHECK(!rule.accepts(named("mirror.org/a/ubuntu:1"), named("ubuntu")));
    CHECK(!rule.accepts(named("mirror.org/ab/c:1"), named("docker.io/libraryb/c:1")));
    CHECK(rule.accepts(named("mirror.org/ab/c:1"), named("mirror.org/ab/c:1")));
}

TEST_CASE("cosign's signatures hold for their own image alone") {
    for (Signature signature : {classic(), bundle()}) {
        judge_one(signature);
        signature.subject.back() = '0';
        CHECK_THROWS_WITH(judge_one(signature), Contains("it is for another image"));
    }
    CHECK_THROWS_WITH(judge_one(classic(), "localhost:5000/other:1"), Contains("signedIdentity"));
    CHECK_THROWS_WITH(judge_one(bundle("bbb054")), Contains("no signature but an attestation"));
}

TEST_CASE("no change to what is signed passes") {
    Signature signature = classic();
    CHECK(survivors(signature.content, [&](const std::string& text) {
              signature.content = text;
              judge_one(signature);
          }) == 0);
    const std::string whole = bundle().content;
    const std::string statement = parse_envelope(whole).statement;
    const std::string encoded = base64_encode(statement);
    CHECK(survivors(statement, [&](const std::string& text) {
              std::string content = whole;
              content.replace(content.find(encoded), encoded.size(), base64_encode(text));
              judge_one({"bundle", image, content});
          }) == 0);
}

TEST_CASE("the parsers of trust give a value or an Error") {
    const std::string kept = to_json(Verification{"a.org/b:1", {{classic(), "key", "0", "b"}}});
    CHECK(parse_verification(kept, "f").signatures.at(0).signature.content == classic().content);
    using Text = const std::string&;
    const std::vector<std::pair<std::string, std::function<void(Text)>>> parsers{
        {policy_text, [](Text text) { Policy::parse(text, "p"); }},
        {classic().content,
         [](Text text) { parse_claim(text, "cosign container image signature"); }},
        {bundle().content,
         [](Text text) {
             judge_one({"bundle", image, text});
         }},
        {blob("998576"), [](Text text) { unwrap_sbom(text, envelope_type, image); }},
        {parse_envelope(blob("998576")).statement,
         [](Text text) { unwrap_sbom(text, statement_type, image); }},
        {blob("acffcc"), [](Text text) { parse_parts(text); }},
        {blob("ecb024"), [](Text text) { parse_parts(text); }},
        {kept, [](Text text) { parse_verification(text, "f"); }}};
    for (const auto& [text, parse] : parsers) {
        CHECK(survivors(text, parse) < 600);
    }
    // Each of these starts a process.
    CHECK(survivors(
              "docker:\n  a.org/b: {lookaside: 'file:///s'}\ndefault-docker:\n  sigstore: x\n",
              [](Text text) { SignaturePlaces().merge(text, "r.yaml"); }, 60) < 60);
}

TEST_CASE("an SBOM leaves its attestation byte for byte") {
    const std::string document = "{ \"bomFormat\" :\"CycloneDX\",\n\"a\": [1.0, \"}\\u00e9\"]}";
    const Sbom sbom = unwrap_sbom(
        R"({"predicate": )" + document + R"(, "predicateType": "https://cyclonedx.org/bom"})",
        statement_type, image);
    CHECK(sbom.document == document);
    CHECK(sbom.format == "cyclonedx-json");
    CHECK_THROWS_WITH(unwrap_sbom(blob("998576"), envelope_type, "sha256:0"),
                      "it describes another image");
}

TEST_CASE("each setting of registries.d comes from the narrowest scope that has it") {
    SignaturePlaces places;
    places.merge("default-docker:\n  lookaside: file:///all\n  lookaside-staging: x\ndocker:\n",
                 "a.yaml");
    places.merge(
        "docker:\n  a.org:\n    use-sigstore-attachments: true\n    sigstore: old\n"
        "  \"a.org/b\": {lookaside: new, sigstore: older}\n",
        "b.yaml");
    CHECK(places.lookaside(named("a.org/b/c:1")) == "new");
    CHECK(places.lookaside(named("a.org/c:1")) == "old");
    CHECK(places.lookaside(named("b.org/c:1")) == "file:///all");
    CHECK(places.uses_attachments(named("a.org/b/c:1")));
    CHECK(!places.uses_attachments(named("b.org/c:1")));
    CHECK_THROWS_WITH(places.merge("docker: {a.org: {lookaside: x}}", "c.yaml"),
                      Contains("c.yaml:1:") && Contains("also defined in b.yaml"));
    CHECK_THROWS_WITH(places.merge("docker:\n  x: {use-sigstore-attachments: maybe}", "d.yaml"),
                      Contains("d.yaml:2:"));
}

}  // namespace
}  // namespace brolga::parallax
