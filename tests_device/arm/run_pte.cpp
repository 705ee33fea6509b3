// run_pte MODEL INPUT OUTPUT SIZE...: one float32 inference in ExecuTorch.
// Its Python binding needs PyTorch for Arm, but its C++ libraries in the same wheel do not.
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <fstream>
#include <string>
#include <vector>

int main(int count, char** arguments) {
  std::vector<int32_t> shape;
  size_t size = 1;
  for (int index = 4; index < count; ++index) {
    shape.push_back(std::stoi(arguments[index]));
    size *= shape.back();
  }
  std::vector<float> values(size + 16);  // XNNPACK may read a little past the end.
  std::ifstream(arguments[2], std::ios::binary)
      .read(reinterpret_cast<char*>(values.data()), size * sizeof(float));

  executorch::extension::Module module(arguments[1]);
  const auto result = module.forward(executorch::extension::from_blob(values.data(), shape));
  if (!result.ok()) return 1;
  const auto output = result->at(0).toTensor();
  std::ofstream(arguments[3], std::ios::binary).write(output.const_data_ptr<char>(), output.nbytes());
}
