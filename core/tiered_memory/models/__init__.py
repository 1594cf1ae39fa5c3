"""The embedder, token counter and reranker. Each loads on first use."""
