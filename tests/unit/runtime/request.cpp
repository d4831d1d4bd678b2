#include <catch2/catch.hpp>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "runtime/common/request.hpp"

using namespace brolga;
using namespace brolga::runtime;

namespace {

std::string random_text(std::mt19937& random) {
    std::string text(1 + random() % 12, ' ');
    const std::string_view letters = " {}%=\"\\\n$a1\xff";
    std::generate(text.begin(), text.end(), [&] { return letters[random() % letters.size()]; });
    return text;
}

Request random_request(std::mt19937& random) {
    Request request{.digest = "sha256:" + std::string(64, 'a'),
                    .name = "kept",
                    .remap_root = random() % 2 == 0,
                    .store_variables = {{"SCRATCH", random_text(random)}},
                    .job_options = {random_text(random), random_text(random)},
                    .job_directory = random_text(random)};
    edf::set_variable(request.environment, "A", random_text(random), {"file", 1});
    return request;
}

}  // namespace

TEST_CASE("a request survives the trip on one line") {
    std::mt19937 random(2);
    for (int round = 0; round < 300; ++round) {
        const Request sent = random_request(random);
        const std::string text = encode(sent);
        const Request received = decode_request(text);
        REQUIRE(text.find('\n') == std::string::npos);
        REQUIRE(received.job_options == sent.job_options);
        REQUIRE(received.store_variables == sent.store_variables);
        REQUIRE(received.environment.env.at("A").value == sent.environment.env.at("A").value);
        REQUIRE(encode(received) == text);
    }
}

TEST_CASE("a damaged request is read or gets one of our errors") {
    std::mt19937 random(3);
    int refused = 0;
    for (int round = 0; round < 1000; ++round) {
        std::string text = encode(random_request(random));
        text.replace(random() % text.size(), random() % 4, random_text(random));
        try {
            decode_request(text);
        } catch (const Error&) {
            ++refused;
        }
    }
    CHECK(refused > 500);
}
