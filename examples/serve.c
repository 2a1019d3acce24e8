// Serves an optimized model through TensorFlow's C API, with no Python in the process.
//
//   serve OP_LIBRARY MODEL INPUT_TENSOR OUTPUT_TENSOR SIZE... < floats > floats

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static void Check(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void CheckStatus(TF_Status* status) { Check(TF_GetCode(status) == TF_OK, TF_Message(status)); }

// From a name such as "StatefulPartitionedCall:0".
static TF_Output FindTensor(TF_Graph* graph, char* name) {
  TF_Output tensor = {TF_GraphOperationByName(graph, strtok(name, ":")), 0};
  const char* index = strtok(NULL, ":");
  Check(tensor.oper && index, "The model has no such tensor");
  tensor.index = atoi(index);
  return tensor;
}

int main(int argc, char** argv) {
  enum { kFirstSize = 5, kMostAxes = 8 };
  Check(argc >= kFirstSize && argc <= kFirstSize + kMostAxes,
        "Usage: serve OP_LIBRARY MODEL INPUT OUTPUT SIZE...");
  TF_Status* status = TF_NewStatus();
  TF_LoadLibrary(argv[1], status);
  CheckStatus(status);

  const char* tag = "serve";
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session =
      TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[2], &tag, 1, graph, NULL, status);
  CheckStatus(status);

  int64_t shape[kMostAxes];
  size_t bytes = sizeof(float);
  for (int i = kFirstSize; i < argc; ++i) bytes *= shape[i - kFirstSize] = atoll(argv[i]);
  TF_Tensor *input = TF_AllocateTensor(TF_FLOAT, shape, argc - kFirstSize, bytes), *output;
  Check(fread(TF_TensorData(input), 1, bytes, stdin) == bytes, "The input is too short");

  const TF_Output feed = FindTensor(graph, argv[3]), fetch = FindTensor(graph, argv[4]);
  TF_SessionRun(session, NULL, &feed, &input, 1, &fetch, &output, 1, NULL, 0, NULL, status);
  CheckStatus(status);
  fwrite(TF_TensorData(output), 1, TF_TensorByteSize(output), stdout);
  TF_DeleteSession(session, status);
  return 0;
}
