{%- from "flame.html" import bars -%}
{%- set margin = 12 -%}
{%- set width = graphs[0].width + 2 * margin if graphs else 400 -%}
{%- set height = graphs | map(attribute="height") | sum + 64 * graphs | length + 2 * margin -%}
{%- set layout = namespace(top=margin) -%}
<svg xmlns="http://www.w3.org/2000/svg" class="flame" viewBox="0 0 {{ width }} {{ height }}" font-family="system-ui, sans-serif">
<style>
{% include "style.css" %}
</style>
<rect width="100%" height="100%" class="paper"/>
{%- for graph in graphs %}
<g transform="translate({{ margin }} {{ layout.top }})">
<text class="heading" y="8">{{ graph.title }}</text>
{%- for key in graph.legend %}
<rect class="{{ key.class }}" x="{{ loop.index0 * 160 }}" y="23" width="14" height="11"/><text x="{{ loop.index0 * 160 + 19 }}" y="29">{{ key.name }}</text>
{%- endfor %}
<g transform="translate(0 44)">{{ bars(graph) }}
</g>
</g>
{%- set layout.top = layout.top + graph.height + 64 %}
{%- else %}
<text x="{{ margin }}" y="{{ margin }}">No run gave a profile.</text>
{%- endfor %}
</svg>
