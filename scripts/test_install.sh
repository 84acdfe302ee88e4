#!/usr/bin/env bash
# Installs the committed code outside the checkout in one of three ways, and attacks a real model with it.
#
#   scripts/test_install.sh wheel|git TORCH   into an environment that has that torch requirement, such as torch==2.11.*
#   scripts/test_install.sh plain             into an empty one
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
cd "$place"
"${PYTHON:-python3}" -m venv env
export PATH=$place/env/bin:$PATH

if [[ $1 == plain ]]; then
  pip install --quiet "git+file://$checkout"
else
  pip install --quiet "$2" scikit-build-core
  before=$(pip freeze | grep '^torch==')
  if [[ $1 == wheel ]]; then
    pip wheel --quiet --no-build-isolation --no-deps "git+file://$checkout"
    pip install --quiet ./misrank-*.whl
  else
    pip install --quiet --no-build-isolation "git+file://$checkout"
  fi
  [[ $(pip freeze | grep '^torch==') == "$before" ]]
fi

cp "$checkout/examples/custom_module.py" .
python - << 'END'
import torch
import misrank

data = [(torch.rand(3, 64, 64), number // 2) for number in range(4)]
results = misrank.attack("timm/resnet18.a1_in1k", data, "odfa", "run", eps=8 / 255)
assert results.budget.largest_change == 8 and misrank.verify("run")
print(misrank.__file__, "with torch", torch.__version__)
END
mkdir -p photos/a photos/b
cp run/clean/00000[01].png photos/a
cp run/clean/00000[23].png photos/b
misrank attack --attack odfa --model timm/resnet18.a1_in1k --data photos --out native
misrank attack --attack odfa --model custom_module.py:build --target timm/resnet18.a1_in1k --data photos --out wrapped
misrank verify wrapped
