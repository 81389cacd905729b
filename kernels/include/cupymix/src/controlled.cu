// The mask path. Compile with --ftz=false --fmad=false --prec-div=true --prec-sqrt=true.
#include "pipeline.cuh"

namespace cupymix {
namespace {

template <class Result, class Low, class Stored>
void with_storage(const Call& call) {
  const Correction correction = call.options.correction;
  require(correction == Correction::fp32 || correction == Correction::fp64, "correction must be fp32 or fp64");
  if (correction == Correction::fp32) run<PaperMethod<Low, Stored, FusedDifferences<float>, Result, true>>(call);
  else run<PaperMethod<Low, Stored, FusedDifferences<double>, Result, true>>(call);
}

template <class Result, class Low>
void with_format(const Call& call) {
  if (call.options.storage == Storage::low) with_storage<Result, Low, Low>(call);
  else with_storage<Result, Low, Fp32>(call);
}

template <class Result>
void with_result(const Call& call) {
  const Precision precision = call.options.precision;
  require(precision == Precision::fp16 || precision == Precision::bf16, "precision must be fp16 or bf16");
  if (precision == Precision::fp16) with_format<Result, Fp16>(call);
  else with_format<Result, Bf16>(call);
}

}  // namespace

void controlled_squared_distances(cublasContext* handle, cudaStream_t stream, Points x, Points y, float* distances,
                                  const Options& options, const Report& report) {
  with_result<float>({handle, stream, x, y, distances, options, report});
}

void controlled_squared_distances(cublasContext* handle, cudaStream_t stream, Points x, Points y, double* distances,
                                  const Options& options, const Report& report) {
  with_result<double>({handle, stream, x, y, distances, options, report});
}

}  // namespace cupymix
