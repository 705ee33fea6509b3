// run_onnx MODEL INPUT OUTPUT PROFILE: runs a model of one float input on the XNNPACK provider.
#include <onnxruntime_cxx_api.h>

#include <fstream>

int main(int, char **argv) {
  Ort::Env environment;
  environment.DisableTelemetryEvents();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).EnableProfiling(argv[4]);
  options.AppendExecutionProvider("XNNPACK", {{"intra_op_num_threads", "1"}});
  Ort::Session session(environment, argv[1], options);

  Ort::AllocatorWithDefaultOptions memory;
  auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  auto input = Ort::Value::CreateTensor<float>(memory, shape.data(), shape.size());
  std::ifstream(argv[2]).read(input.GetTensorMutableData<char>(), input.GetTensorSizeInBytes());
  auto from = session.GetInputNameAllocated(0, memory), to = session.GetOutputNameAllocated(0, memory);
  const char *names[] = {from.get(), to.get()};
  auto outputs = session.Run({}, &names[0], &input, 1, &names[1], 1);
  std::ofstream(argv[3]).write(outputs[0].GetTensorData<char>(), outputs[0].GetTensorSizeInBytes());
  session.EndProfilingAllocated(memory);
  _Exit(0);  // The library would flush bionic's standard streams, which glibc cannot read.
}
