"""LDA on the Reuters sample beside scikit-learn and Gibbs sampling (the `lda` package), one thread.

    python bench/advi/reuters.py

Every fifth document is held out. Its proportions are inferred from a random half of its words, and
the perplexity is that of the other half. Times are CPU times.
"""

import functools
import logging
import time
import timeit

import lda.datasets
import numpy as np
import scipy.sparse
import torch
from sklearn.decomposition import LatentDirichletAllocation
from threadpoolctl import threadpool_limits

from sbnp_fast import advi

TOPICS, SEEDS = 20, range(3)
OURS = advi.LDA(TOPICS)
MODELS = {
    "advi.LDA": functools.partial(advi.LDA, TOPICS, progress=False),
    "scikit-learn": functools.partial(LatentDirichletAllocation, TOPICS),
    "scikit-learn, 50 passes, our priors": functools.partial(
        LatentDirichletAllocation,
        TOPICS,
        max_iter=50,
        doc_topic_prior=OURS.doc_topic_prior,
        topic_word_prior=OURS.topic_word_prior,
    ),
    "Gibbs sampling, 1,000 sweeps, our priors": functools.partial(
        lda.LDA, TOPICS, n_iter=1000, alpha=OURS.doc_topic_prior, eta=OURS.topic_word_prior
    ),
}


def perplexity(proportions, topics, counts):
    probabilities = proportions @ (topics / topics.sum(1, keepdims=True))
    return np.exp(-(counts * np.log(probabilities)).sum() / counts.sum())


def main():
    logging.disable(logging.WARNING)  # the Gibbs sampler's progress
    torch.set_num_threads(1)
    threadpool_limits(1)
    counts = lda.datasets.load_reuters()
    held_out = np.arange(len(counts)) % 5 == 4
    seen = np.random.default_rng(0).binomial(counts[held_out], 0.5)
    scored = counts[held_out] - seen
    train, seen = scipy.sparse.csr_matrix(counts[~held_out]), scipy.sparse.csr_matrix(seen)

    print(f"| Model | Perplexity, {len(SEEDS)} seeds | fit, s | transform, ms |\n|---|---|---|---|")
    for name, build in MODELS.items():
        scores, fits, transforms = [], [], []
        for seed in SEEDS:
            model, start = build(random_state=seed), time.process_time()
            model.fit(train)
            fits.append(time.process_time() - start)
            transform = functools.partial(model.transform, seen)
            scores.append(perplexity(transform(), model.components_, scored))
            transforms.append(min(timeit.repeat(transform, timer=time.process_time, number=1)))
        print(
            f"| {name} | {min(scores):,.0f} to {max(scores):,.0f} | {np.median(fits):.1f} "
            f"| {1000 * np.median(transforms):.2f} |",
            flush=True,
        )
    frequencies = counts[~held_out].sum(0, keepdims=True) + OURS.topic_word_prior
    print(f"| Unigram | {perplexity(np.ones((len(scored), 1)), frequencies, scored):,.0f} | | |")


if __name__ == "__main__":
    main()
