"""Rewrite the list of public CUDA calls from the headers in NVIDIA's wheels.

    python tools/list_cuda_calls.py SITE_PACKAGES/nvidia ...

Give it one environment of each CUDA major version. Names already listed are kept.
"""

import re
import sys
import textwrap
from pathlib import Path

LIST = Path(__file__).parents[1] / "src/willfit/virtual/c/cuda/calls.def"

# Title, how its status-returning calls are declared, and its status for "not supported".
# A library that can do nothing without a handle, and gets none, needs only its makers listed.
LIBRARIES = [
    ("Driver", r"CUresult\s+CUDAAPI\s+(cu[A-Z]\w+)\(", 801),
    ("Runtime", r"cudaError_t\s+CUDARTAPI\s+(cuda\w+)\(", 801),
    ("cuBLAS", r"cublasStatus_t\s+CUBLASWINAPI\s+(cublas(?!Xt)\w+)\(", 15),
    ("cuDNN", r"cudnnStatus_t CUDNNWINAPI\s+(cudnn\w+)\(", 3000),
    ("cuFFT", r"cufftResult CUFFTAPI (cufft\w+)\(", 16),
    (
        "cuSOLVER",
        r"cusolverStatus_t\s+CUSOLVERAPI\s+(cusolver(?:Dn\w+|(?:Sp|Rf|Mg)Create))\s*\(",
        9,
    ),
    ("cuSPARSE", r"cusparseStatus_t\s+CUSPARSEAPI\s+(cusparse\w+)\s*\(", 10),
    ("NCCL", r"ncclResult_t\s+(nccl(?!Param)\w+)\(", 5),
    ("NVML", r"nvmlReturn_t DECLDIR (nvml\w+)\(", 3),
    ("cuSPARSELt", r"\b(cusparseLtInit)\(", 10),
    ("cuRAND", r"\b(curandCreateGenerator)\(", 204),
]
LEFT_OUT = re.compile(
    r"(cublas|cublasLt|cudnn|cufft|nccl)Get(Property|Version)"  # the real library answers
    r"|cusparseGetProperty"
    r"|cudaGetDeviceProperties|cudaPointerGetAttributes|cudaRuntimeGetVersion"  # have versions
    r"|.*_64"  # twins that no framework calls
)


def main() -> None:
    headers = [path for root in sys.argv[1:] for path in Path(root).glob("*/include/*.h")]
    text = "\n".join(path.read_text(errors="replace") for path in headers)
    revisions = dict(re.findall(r"#\s*define (cu[A-Z]\w+) +(?:__CUDA_API_\w+\()?(\1_v\d)", text))
    sections = LIST.read_text().split("#define REFUSAL")[1:] if LIST.exists() else []
    lines = ["/* Public calls by library. Written by tools/list_cuda_calls.py. */"]
    for index, (title, declaration, refusal) in enumerate(LIBRARIES):
        names = set(re.findall(declaration, text))
        names |= {revisions[name] for name in names & revisions.keys()}
        if index < len(sections):
            names |= set(re.findall(r"CALL\((\w+)\)", sections[index]))
        calls = " ".join(f"CALL({name})" for name in sorted(names) if not LEFT_OUT.fullmatch(name))
        lines += ["", f"#define REFUSAL {refusal} /* {title} */"]
        lines += [*textwrap.wrap(calls, 100), "#undef REFUSAL"]
    LIST.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
