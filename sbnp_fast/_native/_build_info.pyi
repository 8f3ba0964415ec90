version: str
compiler: str
cuda_version: str
cuda_architectures: str

def usable_simd() -> list[str]: ...
