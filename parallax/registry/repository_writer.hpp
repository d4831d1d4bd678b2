#pragma once

#include "parallax/registry/client.hpp"

namespace brolga::parallax {

/// Writes blobs and manifests to one repository, and carries on after a connection has dropped.
class RepositoryWriter {
public:
    /// Fills a buffer from an offset in a blob. The offset goes back only after a fault.
    using Read = std::function<void(uint64_t offset, char* buffer, size_t size)>;

    /// Throws AccessDenied if registries.conf blocks the repository.
    RepositoryWriter(const Reference& name, const Options& options);

    bool has(const Descriptor& blob);
    /// Asks the registry to take the blob from its repository `other`, and says whether it has.
    bool mount(const Descriptor& blob, const std::string& other);
    void upload(const Descriptor& blob, const Read& read);
    /// Moves the name's tag to a manifest whose blobs are all there.
    void tag(const std::string& manifest, const std::string& media_type);

private:
    struct Upload;
    using Fault = RegistryClient::RetryableFault;

    HttpRequest request(const std::string& method, const std::string& path) const;
    std::optional<HttpResponse> send(const HttpRequest& request, Fault& fault);
    HttpResponse send_until_answered(const HttpRequest& request);
    void require_success(const HttpResponse& response, const std::string& what) const;
    Url location_in(const HttpResponse& response, const Url& asked) const;

    /// Each of these gives false after a passing fault.
    bool begin(Upload& upload, Fault& fault);
    bool ask_for_offset(Upload& upload, Fault& fault);
    bool send_next(Upload& upload, Fault& fault);

    const Options& options_;
    const Endpoint endpoint_;
    RegistryClient client_;
    /// Each has tokens of its own, so that one which is refused does not stop the uploads.
    std::map<std::string, RegistryClient> mounters_;
    bool takes_chunks_ = true;
};

}  // namespace brolga::parallax
