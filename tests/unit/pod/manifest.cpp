#include <fmt/core.h>

#include <random>

#include "base/text.hpp"
#include "edf/template.hpp"
#include "pod/pod.hpp"
#include "pod/variables.hpp"
#include "tests/unit/edf/fixture.hpp"

namespace brolga::pod {

namespace {

using Catch::Contains;
using Words = std::vector<std::string>;

struct Manifests : edf::Fixture {
    Definition read_pod(const std::string& text) const {
        write("p.yaml", text);
        std::vector<Error> errors;
        Definition definition = pod::load("p.yaml", context, site, errors);
        if (!errors.empty()) {
            throw ErrorList(errors);
        }
        return definition;
    }

    std::string refused(const std::string& text) const {
        return edf::failure([&] { read_pod(text); });
    }
};

/// `fields` are a sidecar's, from line 7 on.
std::string with_sidecar(const std::string& fields) {
    return "kind: Pod\nspec:\n  containers:\n  - {name: main, image: a, labels: {run.sarus.join: "
           "true}}\n"
           "  - name: side\n    image: b\n    " +
           fields + "\n";
}

std::string example() {
    return read_file("examples/redis-pod.yaml", 1 << 20);
}

std::string repeated(const std::string& text, int times) {
    std::string all;
    while (times-- > 0) {
        all += text;
    }
    return all;
}

}  // namespace

TEST_CASE_METHOD(Manifests, "the example is read, however an editor saved it") {
    const Definition definition = read_pod(example());
    const Pod& pod = definition.pod.value();
    CHECK(definition.warnings.empty());
    CHECK(definition.main.environment.image.value().value == "localhost:5000/mpi");
    REQUIRE(pod.members.size() == 1);
    CHECK(edf::mounts_of(pod.members[0].environment) ==
          Words{"tmpfs:/run/redis", "/scratch/ann/reports:/reports:nofail"});
    CHECK(edf::expand(pod.members[0].arguments.at(1),
                      {{"SLURM_JOB_ID", "7"}, {"SLURMD_NODENAME", "n"}}, {}) == "7-n.rdb");
    CHECK(pod.volumes.at(1).files.at(0).mode == 0755);
    const std::string windows = "\xef\xbb\xbf" + joined(split(example(), '\n', true), "\r\n");
    CHECK(serialise(read_pod(windows).pod.value()) == serialise(pod));
}

TEST_CASE_METHOD(Manifests, "what kubectl writes is read without a warning") {
    const Definition definition = read_pod(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  creationTimestamp: null\n  labels: {run: x}\n  "
        "name: x\n"
        "spec:\n  containers:\n  - image: x\n    name: x\n    resources: {}\n  dnsPolicy: "
        "ClusterFirst\n  restartPolicy: Never\nstatus: {}\n");
    CHECK(definition.warnings.empty());
    CHECK(definition.pod.value().main_name == "x");
}

TEST_CASE_METHOD(Manifests, "aliases, merge keys and kubectl's default container") {
    const Definition definition = read_pod(
        "kind: Pod\nmetadata: {annotations: {kubectl.kubernetes.io/default-container: b}}\nspec:\n "
        " containers:\n"
        "  - &usual {name: a, image: x, env: [{name: N, value: 010}]}\n  - {name: b, <<: "
        "*usual}\n");
    CHECK(definition.main.name == "b");
    CHECK(edf::values_of(definition.main.environment.env) == Variables{{"N", "010"}});
    CHECK(definition.main.environment.annotations.empty());
}

TEST_CASE("only Kubernetes' references are expanded") {
    const auto expanded = [](const char* text) {
        return edf::expand(with_references(text, {{"A", {"one"}}}), {{"SLURM_NODEID", "3"}}, {});
    };
    CHECK(expanded("$(A) $$(A) $$$(A) $(B) $(SLURM_NODEID) $(SLURM_X)") ==
          "one $(A) $one $(B) 3 $(SLURM_X)");
    CHECK(expanded("${A} $A $(date +%s) $((1+$(A))) $( $") ==
          "${A} $A $(date +%s) $((1+one)) $( $");
}

TEST_CASE_METHOD(Manifests, "a fault is named with its line") {
    const auto [fields, message] = GENERATE(table<std::string, std::string>({
        {"comand: [x]", "did you mean \"command\"?"},
        {"command: x y", "\"command\" has \"x y\" where a list belongs"},
        {"args: [~]", "YAML's null"},
        {"args: [\"\\0\"]", "NUL"},
        {"image: c", "\"image\" is also on line 6"},
        {"args: [!important ]", "unknown YAML tag"},
        {"args: [{{ .Values.x }}]", "a key must be text"},
        {"args: &a [*a]", "its own anchor"},
        {"args: \"open", "never closed"},
        {"lifecycle: {preStop: {}}", "\"lifecycle\" cannot be honoured"},
        {"labels: {run.sarus.join: 'true'}", "another container has the label"},
        {"ports: [{containerPort: 80, hostPort: 8080}]", "\"hostPort\""},
        {"resources: {limits: {nvidia.com/gpu: 1}}", "\"nvidia.com/gpu=all\""},
        {"env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]", "\"secretKeyRef\" cannot"},
        {"envFrom: [{configMapRef: {name: none}}]", "no ConfigMap named \"none\""},
        {"volumeMounts: [{name: none, mountPath: /a}]", "no volume named \"none\""},
        {"volumeMounts: [{name: v, mountPath: /a, subPath: a/../..}]\n  volumes: [{name: v}]",
         "leads out of the volume"},
        {"volumeMounts: [{name: v, mountPath: a}]\n  volumes: [{name: v}]", "not an absolute path"},
        {"readinessProbe: {tcpSocket: {port: 70000}}", "neither a port's number"},
        {"readinessProbe: {tcpSocket: {port: 1, host: example.org}}", "another host"},
        {"readinessProbe: {httpGet: {port: 1, scheme: HTTPS}}", "\"scheme\" cannot"},
        {"readinessProbe: {periodSeconds: 1}", "exactly one of"},
        {"restartPolicy: Never", "cannot be honoured"},
        {"volumeMounts: [{name: v, mountPath: /a, recursiveReadOnly: Bogus}]",
         "\"recursiveReadOnly\" cannot be \"Bogus\""},
        {"volumeMounts: [{name: v, mountPath: /a, mountPropagation: Bogus}]",
         "\"mountPropagation\" cannot be \"Bogus\""},
        {"securityContext: {runAsNonRoot: true}\n  securityContext: {runAsUser: 0}", "contradicts"},
    }));
    CHECK_THAT(refused(with_sidecar(fields)), Contains("p.yaml:7: ") && Contains(message));
}

TEST_CASE_METHOD(Manifests, "a field is named unless its value asks for nothing") {
    CHECK_THAT(refused("apiVersion: apps/v9\n" + with_sidecar("")),
               Contains("p.yaml:1: \"apiVersion\" cannot be \"apps/v9\""));
    CHECK_THAT(refused(with_sidecar("\n  os: {name: windows}")),
               Contains("p.yaml:8: ") && Contains("run on Linux"));
    CHECK_THAT(
        refused(with_sidecar("\n  volumes: [{name: v, hostPath: {path: /, type: Dirctory}}]")),
        Contains("did you mean \"Directory\"?"));
    CHECK(read_pod(with_sidecar("terminationMessagePath: /why")).warnings.size() == 1);
    CHECK(
        read_pod(with_sidecar("terminationMessagePath: /dev/termination-log\n  os: {name: linux}"))
            .warnings.empty());
}

TEST_CASE_METHOD(Manifests, "a container's own setting beats the pod's, and 0 means the default") {
    const Definition definition = read_pod(
        "metadata: {annotations: {a.b/main: own, a.b: usual, c.d: usual, c.d/side: other}}\n" +
        with_sidecar(
            "securityContext: {runAsUser: 0, runAsNonRoot: false}\n"
            "    startupProbe: {tcpSocket: {port: 1}, timeoutSeconds: 0, failureThreshold: 0}\n"
            "  securityContext: {runAsNonRoot: true}"));
    CHECK(edf::values_of(definition.main.environment.annotations) ==
          Variables{{"a.b", "own"}, {"c.d", "usual"}});
    const Member& side = definition.pod.value().members.at(0);
    CHECK(side.remap_root);
    CHECK(side.startup_probe.value().timeout == 1);
    CHECK(side.startup_probe.value().failure_threshold == 3);
}

TEST_CASE_METHOD(Manifests, "a file that is no pod, or is past a limit, is refused") {
    std::string aliases = "a0: &a0 [x, x]\n";
    std::string variables = "env:\n    - {name: V0, value: xx}\n";
    std::string containers;
    for (int level = 1; level < 25; ++level) {
        aliases += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
        variables += fmt::format("    - {{name: V{0}, value: $(V{1})$(V{1})}}\n", level, level - 1);
        containers += fmt::format("  - {{name: c{}, image: x}}\n", level);
    }
    CHECK_THAT(refused(""), Contains("has no Pod"));
    CHECK_THAT(refused(", x"), Contains("p.yaml:1: invalid YAML"));
    CHECK_THAT(refused("kind: Deployment"), Contains("\"Deployment\" cannot be honoured"));
    CHECK_THAT(refused("kind: Pod\nspec: {containers: [{name: a, image: x}, {name: b, image: x}]}"),
               Contains("run.sarus.join"));
    CHECK_THAT(refused(aliases), Contains("limit of 20000 values"));
    CHECK_THAT(refused(with_sidecar(variables)), Contains("limit of 100 KiB"));
    CHECK_THAT(refused(with_sidecar("") + containers), Contains("limit of 16"));
    CHECK_THAT(refused(repeated("[", 100000)), Contains("limit of 32"));
    CHECK_THAT(refused(repeated("---\na: b\n", 101)), Contains("limit of 100"));
    CHECK_THAT(refused(repeated("#", 300000)), Contains("limit"));
}

TEST_CASE_METHOD(Manifests, "a damaged manifest gets a located error, or reaches a node whole") {
    const Words pieces{":",  "- ",   "\n",    "  ", "\"", "'",  "[",  "]", "{",    "}", ",", "&a ",
                       "*a", "<<: ", "---\n", "|",  "$(", "${", "..", "~", "\xff", "0", "#"};
    std::mt19937 random(8);
    int accepted = 0;
    for (int round = 0; round < 300; ++round) {
        std::string text = example();
        for (unsigned edits = 1 + random() % 2; edits > 0; --edits) {
            const size_t at = random() % text.size();
            const size_t length = random() % 8;
            text.replace(at, length, pieces[random() % pieces.size()]);
        }
        CAPTURE(round, text);
        Definition definition;
        const std::string error = edf::failure([&] { definition = read_pod(text); });
        if (!error.empty()) {
            REQUIRE_THAT(error, Contains("error: p.yaml") && !Contains("YAML reader"));
            continue;
        }
        ++accepted;
        REQUIRE(definition.main.environment.image);
        const std::string sent = serialise(definition.pod.value());
        REQUIRE(sent.find_first_of(" \n") == std::string::npos);
        REQUIRE(serialise(deserialise(sent)) == sent);
    }
    CHECK((accepted > 30 && accepted < 270));
}

TEST_CASE_METHOD(Manifests, "a node refuses a pod that is damaged or forged") {
    const Pod pod = read_pod(example()).pod.value();
    const auto forged = [&](void (*change)(Pod&)) {
        Pod copy = pod;
        change(copy);
        return edf::failure([&] { deserialise(serialise(copy)); });
    };
    CHECK_THAT(forged([](Pod& own) { own.members[0].name = "../x"; }), Contains("damaged"));
    CHECK_THAT(forged([](Pod& own) { own.members[0].environment.image.reset(); }),
               Contains("damaged"));
    CHECK_THAT(forged([](Pod& own) { own.main_mounts[0].sub_path = "../.."; }),
               Contains("damaged"));
    CHECK_THAT(forged([](Pod& own) { own.volumes[1].files[0].path = "/etc/x"; }),
               Contains("damaged"));
    CHECK_THAT(forged([](Pod& own) { own.members[0].role = Member::Role::init; }),
               Contains("has a probe"));
    const std::string sent = serialise(pod);
    for (size_t bar = sent.find('|'); bar != std::string::npos; bar = sent.find('|', bar + 1)) {
        CHECK_THROWS_AS(deserialise(sent.substr(0, bar)), Error);
    }
}

}  // namespace brolga::pod
