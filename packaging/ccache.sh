# Source this to let builds share compiled objects. Paths under the current directory are hashed as relative paths,
# so the sources must be there.
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
