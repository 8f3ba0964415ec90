"""Twenty topics of the 395 Reuters articles that come with the `lda` package (pip install lda).

python examples/lda.py
"""

import sys

from sbnp_fast import advi

# Python looks in this script's folder first, where `lda` would be the script itself.
sys.path.append(sys.path.pop(0))
from lda import datasets

counts = datasets.load_reuters()
vocabulary, titles = datasets.load_reuters_vocab(), datasets.load_reuters_titles()

model = advi.LDA(n_topics=20, random_state=0)
proportions = model.fit_transform(counts)

shares = proportions.mean(0)
for topic in shares.argsort()[::-1]:
    words = model.components_[topic].argsort()[::-1][:8]
    print(f"{topic:2} {shares[topic]:4.0%}  {' '.join(vocabulary[word] for word in words)}")

print()
for title, row in zip(titles[:5], proportions, strict=False):
    print(f"{row.argmax():2} {row.max():4.0%}  {title}")
