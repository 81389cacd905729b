// The index-list path. Compile with --use_fast_math.
#include "pipeline.cuh"

namespace cupymix {
namespace {

template <class Low>
void with_format(const Call& call) {
  switch (call.options.correction) {
    case Correction::fp32: return run<PaperMethod<Low, Low, FusedDifferences<float>, float, false>>(call);
    case Correction::fp64: return run<PaperMethod<Low, Low, FusedDifferences<double>, float, false>>(call);
    case Correction::same: return run<PaperMethod<Low, Low, LowDifferences<Low>, float, false>>(call);
  }
  require(false, "correction must be fp32, fp64 or same");
}

}  // namespace

void pairwise_squared_distances(cublasContext* handle, cudaStream_t stream, Points x, Points y, float* distances,
                                const Options& options, const Report& report) {
  require(!report.absolute_bound, "only controlled_squared_distances has a bound to report");
  const Call call = {handle, stream, x, y, distances, options, report};
  switch (options.precision) {
    case Precision::fp16: return with_format<Fp16>(call);
    case Precision::bf16: return with_format<Bf16>(call);
    case Precision::fp32: return with_format<Fp32>(call);
  }
  require(false, "precision must be fp16, bf16 or fp32");
}

}  // namespace cupymix
