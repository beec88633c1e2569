#include "client/cpp/admin.h"

#include <filesystem>

#include "client/cpp/locate.h"
#include "client/transport/connect.h"

namespace weightd {
namespace {

template <typename Response>
StatusOr<Response> Call(std::string_view method, const google::protobuf::MessageLite& request,
                        IfNoDaemon if_no_daemon = IfNoDaemon::kWaitIfConfigured) {
  Response response;
  WEIGHTD_RETURN_IF_ERROR(WithSession(
      [&](const auto& session) { return session->Call(method, request, response); }, if_no_daemon));
  return response;
}

// Tries `model` as a name or an id, and then as a path, whose file may be gone by now.
template <typename Response>
StatusOr<Response> CallWithModel(std::string_view method, const std::string& model) {
  v1::ModelRequest request;
  request.set_model(model);
  StatusOr<Response> response = Call<Response>(method, request);
  if (!FileNotFoundError.Matches(response.status())) return response;
  request.set_model(Locate(std::filesystem::path(".") / model).label);
  StatusOr<Response> by_path = Call<Response>(method, request);
  return FileNotFoundError.Matches(by_path.status()) ? response : by_path;
}

}  // namespace

StatusOr<v1::Stats> GetStats(bool start) {
  return Call<v1::Stats>("GetStats", v1::Empty(),
                         start ? IfNoDaemon::kStartOrWait : IfNoDaemon::kWaitIfConfigured);
}

std::vector<std::pair<std::string, uint64_t>> FlattenStats(const v1::Stats& stats) {
  std::vector<std::pair<std::string, uint64_t>> numbers = {
      {"pid", stats.pid()},
      {"sessions", stats.sessions()},
      {"leases", stats.leases()},
      {"source_bytes_read", stats.source_bytes_read()}};
  const google::protobuf::Descriptor& fields = *v1::PlaceStats::descriptor();
  for (const bool host : {true, false}) {
    for (int index = 0; index < fields.field_count(); ++index) {
      const google::protobuf::FieldDescriptor* const field = fields.field(index);
      if (field->type() != google::protobuf::FieldDescriptor::TYPE_UINT64) continue;
      uint64_t sum = 0;
      for (const v1::PlaceStats& place : stats.places()) {
        if ((place.place() == "host") == host)
          sum += place.GetReflection()->GetUInt64(place, field);
      }
      numbers.emplace_back((host ? "host_" : "gpu_") + field->name(), sum);
    }
  }
  return numbers;
}

StatusOr<v1::ListResidentResponse> ListResident() {
  return Call<v1::ListResidentResponse>("ListResident", v1::Empty());
}

Status Unpin(const std::string& model) { return CallWithModel<v1::Empty>("Unpin", model).status(); }

StatusOr<v1::EvictResponse> EvictModel(const std::string& model) {
  return CallWithModel<v1::EvictResponse>("EvictModel", model);
}

}  // namespace weightd
