# Build from the repository's root: docker build -f deploy/Dockerfile -t silo-prep:0.1.0 .
FROM python:3.12 AS build
COPY pyproject.toml setup.py README.md /source/
COPY silo /source/silo
RUN python -m venv /opt/silo && /opt/silo/bin/pip install --no-cache-dir '/source[xlsx,web]' \
 && /opt/silo/bin/python -c "import silo._loops, silo.encode._kernel, silo.filters._native"

FROM python:3.12-slim
COPY --from=build /opt/silo /opt/silo
ENV PATH=/opt/silo/bin:$PATH HF_HOME=/opt/huggingface
# With its tokenizer in the image, a run needs no network and writes nothing but its output.
ARG TOKENIZER=google-bert/bert-base-uncased
RUN python -c "import sys, silo.encode.locate as l; l.locate_tokenizer(sys.argv[1]).chat_templates()" "$TOKENIZER" \
 && chmod -R a+rX /opt/huggingface
ENV SILO_TOKENIZER=$TOKENIZER HF_HUB_OFFLINE=1
USER 10001
ENTRYPOINT ["silo-prep"]
CMD ["doctor"]
