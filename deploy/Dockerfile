# Build from the repository's root: docker build -f deploy/Dockerfile -t silo-prep .
FROM python:3.12 AS build
COPY pyproject.toml setup.py README.md /source/
COPY silo /source/silo
RUN python -m venv /opt/silo && /opt/silo/bin/pip install --no-cache-dir /source \
 && /opt/silo/bin/python -c "import silo.encode._kernel"

FROM python:3.12-slim
COPY --from=build /opt/silo /opt/silo
ENV PATH=/opt/silo/bin:$PATH HF_HOME=/opt/huggingface
# With its tokenizer in the image, a run needs no network and writes nothing but its output.
ARG TOKENIZER=google-bert/bert-base-uncased
RUN hf download "$TOKENIZER" tokenizer.json tokenizer_config.json && chmod -R a+rX /opt/huggingface
ENV SILO_TOKENIZER=$TOKENIZER
USER 10001
ENTRYPOINT ["silo-prep"]
CMD ["doctor"]
