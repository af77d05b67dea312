import silo
from support.needs import ROOT
from support.pages import as_it_runs


def test_the_page_on_buckets_and_clusters(s3, cluster, prefix, corpus, tmp_path, monkeypatch):
    s3.upload(corpus.folder / "packed", f"{prefix}/crawl")
    monkeypatch.setenv("BUCKET", prefix)
    as_it_runs(ROOT / "docs" / "scaling.md", tmp_path, has_cluster=True)
    assert len(silo.open(f"{prefix}/prepared")) == len(corpus.records)
